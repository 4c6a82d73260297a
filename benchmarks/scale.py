"""Shows that time follows the size of a job, and that memory does not."""

from compare import EMBEDDED, RUN
from measuring import LOOPKIT, measure, workspace


def scale(shrink):
    """Print a table in which each job is held against a smaller or an earlier one."""
    print("| Job | Time, s | Peak memory, MB | Time over that of |\n" + "| --- " * 4 + "|")
    large = 1_000_000 // shrink
    with workspace() as folder:
        children = f"{RUN} children.yaml --set wide=64 --set n={{n}}"
        million = _tenfold("{n:,} children, 64 wide", children, large, folder)
        for command in ("show", "resume", "report -o report.html"):
            _row(
                f"`{command.split()[0]}` on that run",
                measure(f"{LOOPKIT}/loopkit {command}", folder),
            )
    with workspace() as folder:
        sample = measure(children.format(n=10 * large), folder, 10 * large)
        _row(f"{10 * large:,} children, 64 wide", sample, million, "a tenth as many")
    with workspace() as folder:
        _tenfold(
            "{n:,} children that write a record, and `records.merge`",
            f"{RUN} merge.yaml --set n={{n}}",
            large // 20,
            folder,
        )
    with workspace() as folder:
        for title in ("all new", "all hits"):
            sample = measure(f"{EMBEDDED} cached {large}", folder, large)
            _row(f"{large:,} cached calls of `map`, {title}", sample)
    smaller = None
    for n in (large // 10, large):
        with workspace() as folder:
            smaller = _each_then_resume(n, folder, smaller)
    with workspace() as folder:
        _export(large, folder)
    with workspace() as folder:
        hold = measure(f"{EMBEDDED} longest_hold {large}", folder, large).seconds
    print(f"\nThe host's event loop waited at most {hold * 1000:.0f} ms, over {large:,} children.")


def _tenfold(title, command, size, folder):
    small, large = (measure(command.format(n=n), folder, n) for n in (size // 10, size))
    _row(title.format(n=size // 10), small)
    _row(title.format(n=size), large, small, "a tenth as many")
    return large


def _each_then_resume(n, folder, smaller):
    with (folder / "rows.csv").open("w") as rows:
        rows.write("id,name,amount\n")
        rows.writelines(f"{number},name {number},{number % 97}.5\n" for number in range(n))
    each = f"{RUN} row.yaml --each rows.csv -j 64 --on-error finish"
    first = measure(each, folder, exit_code=1, says=f"{n - 1:,} succeeded, 1 failed")
    _row(
        f"`--each` over {n:,} CSV rows, 64 wide, of which one fails",
        first,
        smaller,
        "a tenth as many",
    )
    (folder / "mended").touch()
    resumed = measure(f"{LOOPKIT}/loopkit resume", folder, says=f"{n:,} succeeded ({n - 1:,} done")
    _row("`resume` of that run", resumed, first, "the run")
    return first


def _export(n, folder):
    with (folder / "rows.csv").open("w") as rows:
        rows.write("id,text\n")
        rows.writelines(f"{number},{f'word {number:09} ' * 100}\n" for number in range(n))
    each = f"{RUN} answer.yaml --each rows.csv -j 64 -o out.csv"
    _row(
        f"`--each` over {n:,} rows of 1.5 kB, with `-o out.csv`",
        measure(each, folder, says=f"Wrote {n:,} rows"),
    )
    for suffix in ("jsonl.gz", "xlsx", "parquet"):
        show = f"{LOOPKIT}/loopkit show --step each -o out.{suffix}"
        _row(f"`show -o out.{suffix}` on that run", measure(show, folder))


def _row(title, sample, other=None, other_title=""):
    ratio = f"{other_title}: {sample.seconds / other.seconds:.2f}" if other else ""
    print(f"| {title} | {sample.seconds:.1f} | {sample.megabytes:.0f} | {ratio} |", flush=True)
