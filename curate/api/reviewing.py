"""The command with which a person reviews a cohort."""

from pathlib import Path

from curate.api.arguments import PathLike, build
from curate.api.boundary import command
from curate.results.outcome import Outcome


@command
def review(
    results: PathLike,
    *,
    apply: bool = False,
    send_back: bool = False,
    manifest: PathLike | None = None,
    port: int = 0,
    browser: bool = True,
    jobs: int | None = None,
) -> Outcome:
    """Look at any case in a browser, and decide on it.

    This prints a link, and serves the app on this machine alone until it is interrupted. Decisions are kept in the
    folder's decisions.csv, and its masks follow them.

    Parameters
    ----------
    results : path
        The output folder of `run` or `fuse`.
    apply : bool, default False
        Open no app. Have the masks follow decisions.csv, with the options that they were fused with.
    send_back : bool, default False
        Open no app. Write a page and a table for each rater to whom masks are sent back.
    manifest : path, optional
        The manifest that was fused, if it has moved or was a DataFrame.
    port : int, default 0
        The port to listen on. 0 takes any that is free.
    browser : bool, default True
        Open the link in the browser, when run from a terminal.
    jobs : int, optional
        The number of worker processes. By default, it is what the cores and the memory allow.

    Returns
    -------
    Outcome
        Its notes say which decisions were followed, or where each rater's page is.

    Examples
    --------
    >>> results = curate.fuse("cohort.parquet", "results", method="vote", jobs=1).output
    >>> _ = (results / "decisions.csv").write_text("case,decision,rater\\n001,use,b\\n")
    >>> curate.review(results, apply=True, jobs=1).computed
    1
    """
    arguments = locals()
    from curate.execution.options import ExecutionOptions
    from curate.workflows import review as workflow

    folder = workflow.FusedFolder.open(Path(results), None if manifest is None else Path(manifest))
    execution = build(ExecutionOptions, arguments)
    if send_back:
        return workflow.send_back(folder, execution)
    if apply:
        return workflow.apply_decisions(folder, execution)
    return workflow.serve(folder, port, browser, execution)
