"""The paper's datasets: where each comes from, and how to recognise the right files."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Archive:
    host: str
    path: str
    size: int
    sha256: str

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


@dataclass(frozen=True)
class Source:
    title: str
    terms: str
    archives: tuple[Archive, ...] = ()
    instructions: str = ""
    """For a dataset that users must fetch themselves."""


# COCO's host has no certificate for its own name; the checksums make plain HTTP safe.
_COCO_HOST = "http://images.cocodataset.org"
_VOC_HOST = "https://thor.robots.ox.ac.uk/pascal/VOC"
_VOC_TERMS = "By Everingham et al. The images are under Flickr's terms of use."

_ADVT_SHIRT = """\
AdvT-Shirt-1K is published by its authors at https://github.com/Wwangb/AdvT-shirt-1K.
1. Download it from https://huggingface.co/datasets/xingjunm/AdvT-shirt and unpack it.
   Only the folder 1_person, with its images/ and labels/, is needed.
2. Run: edge-bench data advt-shirt --from FOLDER"""

_WAYMO = """\
The Waymo Open Dataset needs a sign-in, and its licence is for non-commercial use.
1. Register at https://waymo.com/open/ and accept the licence.
2. Download three components of the v2 perception training split. Any subset of camera_image will do.
     gcloud auth login
     mkdir waymo-v2
     for component in stats camera_box camera_image; do
       gcloud storage cp -r gs://waymo_open_dataset_v_2_0_1/training/$component waymo-v2/
     done
3. Run: edge-bench data waymo --from waymo-v2 --every 2"""

# Sizes and checksums are those that TensorFlow Datasets records for these files.
SOURCES = {
    "coco": Source(
        "COCO val2017",
        "By the COCO Consortium. Labels are CC BY 4.0; each image has its own Flickr licence.",
        (
            Archive(
                _COCO_HOST,
                "annotations/annotations_trainval2017.zip",
                252_907_541,
                "113a836d90195ee1f884e704da6304dfaaecff1f023f49b6ca93c4aaae470268",
            ),
            Archive(
                _COCO_HOST,
                "zips/val2017.zip",
                815_585_330,
                "4f7e2ccb2866ec5041993c9cf2a952bbed69647b115d0f74da7ce8f4bef82f05",
            ),
        ),
    ),
    "voc2007": Source(
        "PASCAL VOC 2007 val",
        _VOC_TERMS,
        (
            Archive(
                _VOC_HOST,
                "voc2007/VOCtrainval_06-Nov-2007.tar",
                460_032_000,
                "7d8cd951101b0957ddfd7a530bdc8a94f06121cfc1e511bb5937e973020c7508",
            ),
        ),
    ),
    "voc2012": Source(
        "PASCAL VOC 2012 val",
        _VOC_TERMS,
        (
            Archive(
                _VOC_HOST,
                "voc2012/VOCtrainval_11-May-2012.tar",
                1_999_639_040,
                "e14f763270cf193d0b5f74b169f44157a4b0c6efa708f4dd0ff78ee691763bcb",
            ),
        ),
    ),
    "advt-shirt": Source("AdvT-Shirt-1K, one person", "By Wang et al.", instructions=_ADVT_SHIRT),
    "waymo": Source(
        "Waymo Open Dataset v2",
        "By Waymo, under the Waymo Dataset License Agreement for Non-Commercial Use.",
        instructions=_WAYMO,
    ),
}
