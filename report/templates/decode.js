// The inverse of pack_maps in packing.py. Maps are integer arrays of rounding steps.

async function inflate(base64) {
  const bytes = Uint8Array.fromBase64?.(base64) ?? Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** `mean` is the decoded posterior mean, which only the predictor "mean" needs. */
async function unpackMap({ data, predictor, bits }, [rows, columns], mean) {
  const planes = await inflate(data);
  const count = rows * columns;
  const steps = new Int32Array(count);
  for (let offset = 0, shift = 0; offset < planes.length; offset += count, shift += 8) {
    for (let i = 0; i < count; i++) steps[i] |= planes[offset + i] << shift;
  }
  for (let i = 0; i < count; i++) steps[i] = (steps[i] >>> 1) ^ -(steps[i] & 1);
  if (predictor === "mean") for (let i = 0; i < count; i++) steps[i] += mean[i];
  else for (let i = 1; i < count; i++) steps[i] += steps[i - 1];
  if (predictor === "plane") for (let i = columns; i < count; i++) steps[i] += steps[i - columns];
  return Number(bits) === 16 ? new Int16Array(steps) : steps;
}
