"""Parquet files with the columns and types of Waymo Open Dataset v2."""

import io

import pyarrow as pa
from PIL import Image
from pyarrow import parquet

VEHICLE, PEDESTRIAN, CYCLIST = 1, 2, 4
START = 1_550_000_000_000_000


def jpeg(shade):
    encoded = io.BytesIO()
    Image.new("RGB", (96, 64), (shade % 256, 0, 0)).save(encoded, "JPEG")
    return encoded.getvalue()


def write_segment(root, name, frames, time_of_day="Day", picture=jpeg, rows_per_group=3):
    """`frames` has the types of the objects in each frame. Frame n's boxes are centred on (30 + n, 32)."""

    def write(component, numbers, columns, **options):
        keys = {
            "key.segment_context_name": pa.array([name] * len(numbers), pa.string()),
            "key.frame_timestamp_micros": pa.array([START + n * 99_990 for n in numbers], pa.int64()),
        }
        if component != "stats":
            keys["key.camera_name"] = pa.array([1] * len(numbers), pa.int8())
        (root / component).mkdir(parents=True, exist_ok=True)
        parquet.write_table(pa.table(keys | columns), root / component / f"{name}.parquet", **options)

    # The components do not list their frames in one order.
    numbers = list(range(len(frames)))[::-1]
    images = {"[CameraImageComponent].image": pa.array(map(picture, numbers), pa.binary())}
    write("camera_image", numbers, images, row_group_size=rows_per_group)
    write("stats", numbers, {"[StatsComponent].time_of_day": [time_of_day] * len(numbers)})
    objects = [(number, kind) for number, kinds in enumerate(frames) for kind in kinds]
    fields = {
        "type": pa.array([kind for _, kind in objects], pa.int8()),
        "box.center.x": [30.0 + number % 50 for number, _ in objects],
        "box.center.y": [32.0] * len(objects),
        "box.size.x": [20.0] * len(objects),
        "box.size.y": [40.0] * len(objects),
    }
    columns = {f"[CameraBoxComponent].{field}": values for field, values in fields.items()}
    write("camera_box", [number for number, _ in objects], columns)
    return root
