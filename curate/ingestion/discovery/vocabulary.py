"""What the words in a file's name usually mean. They are hints: whatever they decide is reported."""

import re
from enum import Enum, auto
from functools import lru_cache


def _with_plurals(text: str) -> frozenset[str]:
    return frozenset(word + ending for word in text.split() for ending in ("", "s"))


RATER = _with_plurals(
    "rater reader expert annotator observer obs rad radiologist person doctor dr user worker grader labeler labeller "
    "reviewer operator clinician physician oncologist pathologist ophthalmologist student resident mturk crowd"
)
TITLE = frozenset({"dr", "prof", "rater", "reader", "annotator", "observer", "obs"})
"""The words that stand before a name, and are seldom a whole name."""
MASK = _with_plurals("mask seg segmentation label labelmap annotation annot anno contour roi delineation manual")
IMAGE = _with_plurals("image img im imaging scan raw original orig volume vol photo fundus")
MODALITY = _with_plurals("ct cbct mr mri pet pt us oct xray t flair adc dwi")
READ = _with_plurals("read reading repeat rep round session attempt trial retest")
PATIENT = _with_plurals("patient pat subject sub")
SITE = _with_plurals("center centre site hospital clinic klinik zentrum scanner batch")
GOLD = _with_plurals("gold golden gt truth groundtruth goldstandard reference ref")
_SURELY_MADE = _with_plurals("consensus consenso consens konsens konsensus adjudicated staple fused pred prediction")
MADE = _SURELY_MADE | _with_plurals("fusion merged combined agreed majority est estimated predicted average mean")
"""Masks that no vote of the files at hand need give: drawn by hand, smoothed, predicted, or fused from more raters."""
PROGRAM = _with_plurals("model auto automatic automated algorithm ai unet nnunet totalsegmentator medsam")
"""Whether a program is meant to vote is for the user to say, so these words only raise the question."""
FILLER = MASK | _with_plurals(
    "ground standard final data dataset tr ts train training test val validation nifti nii png all"
)
SIDE = _with_plurals("left right l r lt rt upper lower optic whole core")
ANATOMY = _with_plurals(
    "task structure organ class cup disc disk od oc liver spleen kidney pancreas stomach gallbladder duodenum bowel "
    "colon rectum bladder prostate uterus cervix heart aorta artery vein vessel lung lobe airway trachea esophagus "
    "oesophagus brain brainstem cord spinalcord spine vertebra bone femur mandible parotid thyroid larynx chiasm "
    "nerve eye lens hippocampus ventricle atrium myocardium lv rv myo breast body skin muscle cartilage tumor tumour "
    "lesion nodule node cyst polyp metastasis edema oedema necrosis enhancing gtv gtvp gtvn ctv ptv itv wt tc et "
    "nucleus nuclei cytoplasm lumen wall inner outer"
)


class Origin(Enum):
    """What a file may be that a pattern took for a rater's mask."""

    MADE = auto()
    """A mask that was fused or predicted."""
    GOLD = auto()


@lru_cache(maxsize=2**14)
def words_in(text: str) -> frozenset[str]:
    """Return the runs of letters in lower case, split at capitals too: `RawImages_01` holds raw and images."""
    runs = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text))
    return frozenset(run.lower() for run in runs)


def origin_by_name(name: str) -> Origin | None:
    """Return what a name says that its file is, or None if it may be a person's. Numbered names, like gt2, are."""
    said = words_in(name) - FILLER - ANATOMY
    if said & _SURELY_MADE:
        return Origin.MADE
    says_nothing_else = said <= GOLD | MADE or said & {"gold", "truth"}
    if re.search(r"\d", name) or not said or not says_nothing_else:
        return None
    return Origin.MADE if said & MADE else Origin.GOLD


def names_nobody(name: str) -> bool:
    """Whether it only says that it is a mask, as do `brainmask`, `fov` and `label`."""
    said = words_in(re.sub("(?i)mask", " mask ", name))
    return bool(said) and said <= FILLER - {"manual"} | {"brain", "body", "fov"} and not re.search(r"\d", name)
