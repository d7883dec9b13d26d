"""What the words in a file's name usually mean. They are hints: whatever they decide is reported."""

import re
from functools import lru_cache


def _set(text: str) -> frozenset[str]:
    return frozenset(word + ending for word in text.split() for ending in ("", "s"))


RATER = _set(
    "rater reader expert annotator observer obs rad radiologist person doctor dr user worker grader labeler labeller "
    "reviewer operator clinician physician oncologist pathologist ophthalmologist student resident mturk crowd"
)
TITLE = frozenset({"dr", "prof", "rater", "reader", "annotator", "observer", "obs"})
"""Seldom a whole name."""
MASK = _set("mask seg segmentation label labelmap annotation annot anno contour roi delineation manual")
IMAGE = _set("image img im imaging scan raw original orig volume vol photo fundus")
MODALITY = _set("ct cbct mr mri pet pt us oct xray t flair adc dwi")
READ = _set("read reading repeat rep round session attempt trial retest")
CASE = _set("case patient pat subject sub study sample id")
GOLD = _set("gold golden gt truth groundtruth goldstandard reference ref")
DERIVED = _set(
    "consensus staple majority vote mv fused fusion est estimated pred prediction predicted average mean union "
    "intersection merged combined"
)
FILLER = MASK | _set("ground standard final data dataset tr ts train training test val validation nifti nii png all")
SIDE = _set("left right l r lt rt upper lower optic whole core")
ANATOMY = _set(
    "task structure organ class cup disc disk od oc liver spleen kidney pancreas stomach gallbladder duodenum bowel "
    "colon rectum bladder prostate uterus cervix heart aorta artery vein vessel lung lobe airway trachea esophagus "
    "oesophagus brain brainstem cord spinalcord spine vertebra bone femur mandible parotid thyroid larynx chiasm "
    "nerve eye lens hippocampus ventricle atrium myocardium lv rv myo breast body skin muscle cartilage tumor tumour "
    "lesion nodule node cyst polyp metastasis edema oedema necrosis enhancing gtv gtvp gtvn ctv ptv itv wt tc et "
    "nucleus nuclei cytoplasm lumen wall inner outer"
)


@lru_cache(maxsize=2**14)
def words(text: str) -> frozenset[str]:
    """The runs of letters, split at capitals too: `RawImages_01` holds raw and images."""
    runs = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))
    return frozenset(run.lower() for run in runs)


def kind_of(name: str) -> str | None:
    """`derived`, `gold` or `image` if this name says so. Numbered names, like gt2, are people's."""
    said = words(name) - FILLER - ANATOMY
    if said & {"consensus", "staple", "majority", "fused", "pred", "prediction", "predictions"}:
        return "derived"
    if re.search(r"\d", name) or not said or not (said <= GOLD | DERIVED | IMAGE or said & {"gold", "truth"}):
        return None
    return "derived" if said & DERIVED else "gold" if said & GOLD else None if words(name) & MASK else "image"


def names_nobody(name: str) -> bool:
    """Whether it only says that it is a mask, as do `brainmask`, `fov` and `label`."""
    said = words(re.sub("(?i)mask", " mask ", name))
    return bool(said) and said <= FILLER - {"manual"} | {"brain", "body", "fov"} and not re.search(r"\d", name)
