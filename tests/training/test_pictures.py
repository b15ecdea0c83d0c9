import io
import struct

import numpy as np
import pytest
from PIL import Image

from ctsde.errors import UserError
from ctsde.training import pictures, pipeline
from ctsde.training.dataset import tfds

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 8, 8, 3), np.uint8)


def to_pixel_values(examples):
    return np.array([(example["hu"] + 160) / 400 * 255 for example in examples])


def write_tfds_dataset(directory, file_format):
    """Emulates `tfds build` without TensorFlow. Each record has PNG bytes and a label."""
    from array_record.python.array_record_module import ArrayRecordWriter

    features = tfds.features.FeaturesDict(
        {
            "image": tfds.features.Image(shape=(8, 8, 3)),
            "label": tfds.features.ClassLabel(num_classes=2),
        }
    )
    serializer = tfds.core.example_serializer.ExampleSerializer(features.get_serialized_info())
    directory.mkdir(parents=True)
    splits = []
    for split, images in (("train", PIXELS[:3]), ("test", PIXELS[3:])):
        records = []
        for image in images:
            Image.fromarray(image).save(png := io.BytesIO(), "PNG")
            records.append(serializer.serialize_example({"image": png.getvalue(), "label": 1}))
        path = directory / f"toy-{split}.{file_format}-00000-of-00001"
        if file_format == "tfrecord":
            path.write_bytes(
                b"".join(struct.pack(f"<QI{len(r)}sI", len(r), 0, r, 0) for r in records)
            )
        else:
            writer = ArrayRecordWriter(str(path), "group_size:1")
            for record in records:
                writer.write(record)
            writer.close()
        splits.append(tfds.core.SplitInfo(split, [len(records)], path.stat().st_size))
    tfds.folder_dataset.write_metadata(
        data_dir=directory, features=features, split_infos=splits, check_data=False
    )


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record"])
def test_prepared_tfds_dataset_loads_by_name(tmp_path, file_format):
    write_tfds_dataset(tmp_path / "toy" / "10.0.0", file_format)
    (tmp_path / "toy" / "9.0.0").mkdir()
    (tmp_path / "toy" / "9.0.0" / "dataset_info.json").touch()
    splits = pictures.load("toy", tmp_path, (8, 8, 3), 0.1).splits
    np.testing.assert_allclose(to_pixel_values(splits["train"]), PIXELS[:3], atol=1e-3)
    np.testing.assert_allclose(to_pixel_values(splits["validation"]), PIXELS[3:], atol=1e-3)
    with pytest.raises(UserError, match="num_channels=1"):
        pictures.load("toy", tmp_path, (8, 8), 0.1)
    with pytest.raises(UserError, match="no prepared toy:1"):
        pictures.load("toy:1.0.0", tmp_path, (8, 8, 3), 0.1)


def test_png_files_are_cropped_to_a_square_and_errors_name_the_file(tmp_path):
    for i, image in enumerate(PIXELS):
        Image.fromarray(np.pad(image, ((0, 0), (2, 2), (0, 0)))).save(tmp_path / f"{i}.png")
    splits = pictures.load("png", tmp_path, (8, 8, 3), 0.2).splits
    np.testing.assert_allclose(to_pixel_values(splits["train"]), PIXELS[[0, 1, 3, 4]], atol=1e-3)
    np.testing.assert_allclose(to_pixel_values(splits["validation"]), PIXELS[[2]], atol=1e-3)
    assert pictures.load("png", tmp_path, (4, 4), 0).splits["train"][0]["hu"].shape == (4, 4)
    Image.fromarray(np.zeros((8, 8), np.uint16)).save(tmp_path / "invalid.png")
    with pytest.raises(UserError, match="has 16 bits"):
        pictures.load("png", tmp_path, (8, 8), 0)
    (tmp_path / "invalid.png").write_bytes((tmp_path / "0.png").read_bytes()[:90])
    with pytest.raises(UserError, match=r"invalid\.png is not a readable"):
        pictures.load("png", tmp_path, (8, 8), 0)


def test_host_shards_partition_each_batch():
    examples, stream_range = [{"hu": image} for image in PIXELS], range(12, 36, 12)
    global_batches = np.array(
        list(pipeline.iterate_batches(examples, 8, True, 0, stream_range))
    ).reshape(4, 3, 2, -1)
    for host_index in range(3):
        host_batches = list(
            pipeline.iterate_batches(
                examples, 8, True, 0, stream_range, pipeline.HostShard(2, host_index, 3)
            )
        )
        np.testing.assert_array_equal(
            np.reshape(host_batches, (4, 2, -1)), global_batches[:, host_index]
        )
