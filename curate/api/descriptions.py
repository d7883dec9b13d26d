"""The numpydoc entries of the parameters that several public functions share.

A function's own docstring describes only the parameters that are not here, or that mean something else to it. The
first paragraph of an entry is also the option's help on the command line.
"""

SHARED = """\
data : path
    The folder that holds the masks and images.
manifest : path or DataFrame
    The cohort: a manifest's file, or its table from `read_manifest`.
output : path
    The output folder. Running again does only what is missing or stale.
masks : str or list of str, optional
    Where the masks are, as in '{case}/{structure}_{rater}.png'. By default, the layout is inferred.
images : str or list of str, optional
    Where the images are, as in '{case}/image.png'.
references : str or list of str, optional
    Where gold masks are, which never vote.
candidates : str or list of str, optional
    Where models' or trainees' masks are, with {rater} as their name. They are scored, and never vote.
ignore : str or list of str, optional
    The files and folders to leave out.
table : path, optional
    A CSV, TSV, xlsx or Parquet list of annotations.
config : path, optional
    A TOML file that names, merges and maps structures.
invert : bool, optional
    Whether pictures show black objects on white. By default, this is decided for each rater.
outlines : {"fill", "keep"}, optional
    What to do with masks that are drawn as outlines.
threshold : float, optional
    Read probability maps as masks, from this value up.
resample : bool, default False
    Move masks that lie off the image's voxels to the nearest ones, and interpolate further images onto them.
instances : bool, optional
    The numbers in label maps only count each rater's objects, or are classes. By default the masks decide.
absent : str or list of str, optional
    The structures of which no mask means that the rater saw none, as with lesions; * stands for all.
not_annotated : str or list of str, optional
    The structures of which no mask means that the rater was not asked, as with organs; * stands for all.
voxel_order : bool, default False
    Place masks that have their image's shape, but a lost or wrong header, voxel for voxel.
hold_out : float, optional
    Make test cases of this share of the patients, drawn at random. No model learns from them.
method : str, default "learned"
    The fusion method.
parameters : mapping, optional
    Values for the method's own parameters, which docs/reference/fusion.md lists.
model : path, optional
    Use this model.npz. By default, one is fitted in the first run and kept in the output folder.
format : str, optional
    The format to write. By default, it is the commonest among the raters' masks.
split : bool, default False
    Write one file for each structure.
priority : str or list of str, optional
    Write one label map, in which earlier structures cover later and unlisted ones.
probabilities : bool, default False
    Also write probability maps, for training on soft labels.
keep_faulty : bool, default False
    Let copied and plainly faulty masks vote.
min_raters : int, optional
    Keep exactly the objects that at least this many raters found. By default a majority decides.
keep_gaps : bool, default False
    Count a slice that a rater skipped as empty, not as missing.
ignore_empty : bool, default False
    Count a wholly empty mask as missing, not as a vote for 'absent'.
seed : int, default 0
    The seed of all random choices.
margin : float or mapping, optional
    How much worse than the raters a non-inferior candidate may be. By default, it is 0.05 Dice.

    A number holds for all shares, and a mapping gives single measures their own.
tolerance : float or mapping, optional
    How far apart, in mm, outlines may lie and still agree. By default, it is 2.

    It applies to surface Dice and added path length. A mapping gives structures their own, and "*" the rest.
sizes : list of float, optional
    The diameters, in mm, at which objects are divided into sizes. By default, they are 3, 6, 10 and 20.
by : str or list of str, optional
    Also give the results by these columns of the table, such as a site or a batch.
pseudonyms : bool, default False
    Replace raters' names in the report.
pictures : bool, default True
    Whether the report shows images.
decide_anew : bool, default False
    Drop the patterns, names, label values and model that earlier runs settled, and decide them from all files. This
    may change masks that were issued.
dry_run : bool, default False
    Say which masks would be added, changed and withdrawn, and why, and change nothing.
force : bool, default False
    Go ahead even if most masks would be withdrawn, or a whole rater or all images are gone.
jobs : int, optional
    The number of worker processes. By default, it is what the cores and the memory allow.
time_limit : float, optional
    Fail a case that keeps a worker busy for more than this many seconds in one step.
scheduler : str or distributed.Client, optional
    Run on this Dask cluster, over a shared file system.

    A client stays open afterwards.
overwrite : bool, default False
    Replace the output if it exists. An input is never replaced.
"""
