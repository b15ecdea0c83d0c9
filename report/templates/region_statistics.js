// The pixels of a drawn region, and the noise of their mean. region_noise.py is the reference.

/** Returns the indices of the pixels whose centres lie in the region. Its bounds are inclusive. */
function listRegionPixels({ shape, top, bottom, left, right }, columns, padding) {
  const pixels = [];
  const [height, width] = [bottom - top + 1, right - left + 1];
  for (let row = top; row <= bottom; row++) {
    for (let column = left; column <= right; column++) {
      const [y, x] = [(2 * row - top - bottom) * width, (2 * column - left - right) * height];
      const isInside = shape === "box" || x * x + y * y <= (width * height) ** 2;
      if (isInside && !padding?.[row * columns + column]) pixels.push(row * columns + column);
    }
  }
  return pixels;
}

/** Returns the piecewise linear function with `values` at the evenly spaced `knots`. */
function buildInterpolator(knots, values) {
  return (x) => {
    const position = Math.min(x / knots[1], knots.length - 1);
    const index = Math.min(Math.floor(position), knots.length - 2);
    return values[index] + (position - index) * (values[index + 1] - values[index]);
  };
}

function buildTwiddles(size) {
  return [Math.cos, Math.sin].map((f) => Float64Array.from({ length: size }, (_, k) => f((2 * Math.PI * k) / size)));
}

/**
 * Returns ‖A · F w‖, with F the orthonormal DFT of the whole slice and A = getGain(frequency).
 * w is `weights` at `pixels`, which are sorted, and 0 elsewhere. The DFT is separable and visits
 * only the region's rows, for any matrix size.
 */
function computeFilteredNorm(pixels, weights, [rows, columns], getGain) {
  const top = Math.floor(pixels[0] / columns);
  const height = Math.floor(pixels.at(-1) / columns) - top + 1;
  const pixelRows = Int32Array.from(pixels, (pixel) => Math.floor(pixel / columns) - top);
  const pixelColumns = Int32Array.from(pixels, (pixel) => pixel % columns);
  const [[rowCos, rowSin], [columnCos, columnSin]] = [rows, columns].map(buildTwiddles);
  const [real, imaginary] = [new Float64Array(height), new Float64Array(height)];
  const phases = new Int32Array(columns);
  let power = 0;
  for (let v = 0; 2 * v <= columns; v++) {
    real.fill(0);
    imaginary.fill(0);
    for (let column = 0; column < columns; column++) phases[column] = (v * column) % columns;
    for (let i = 0; i < weights.length; i++) {
      real[pixelRows[i]] += weights[i] * columnCos[phases[pixelColumns[i]]];
      imaginary[pixelRows[i]] += weights[i] * columnSin[phases[pixelColumns[i]]];
    }
    const multiplicity = v === 0 || 2 * v === columns ? 1 : 2; // The spectrum is Hermitian.
    for (let u = 0; u < rows; u++) {
      let [a, b] = [0, 0];
      for (let row = 0, phase = 0; row < height; row++) {
        a += real[row] * rowCos[phase] - imaginary[row] * rowSin[phase];
        b += real[row] * rowSin[phase] + imaginary[row] * rowCos[phase];
        phase += phase + u < rows ? u : u - rows;
      }
      const gain = getGain(Math.sqrt((Math.min(u, rows - u) / rows) ** 2 + (v / columns) ** 2));
      power += multiplicity * gain * gain * (a * a + b * b);
    }
  }
  return Math.sqrt(power / (rows * columns));
}

/** Returns the standard deviation in HU of the input's mean over `pixels`. */
function computeMeanStd(pixels, noise, getLevel, shape, frequencies) {
  if (!noise.amplitude) return noise.std_hu / Math.sqrt(pixels.length);
  const weights = Float64Array.from(pixels, (pixel) => getLevel(pixel) / pixels.length);
  return noise.std_hu * computeFilteredNorm(pixels, weights, shape, buildInterpolator(frequencies, noise.amplitude));
}
