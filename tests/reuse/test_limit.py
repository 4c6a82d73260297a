import json

ECHO = "pause: 0, params: {output__ref: item}"


def status(project):
    return json.loads(project.cli("show", "--json").stdout)["status"]


def test_skipped_and_kept_items_do_not_count_and_nothing_follows_until_the_end(project):
    project.write(
        "p.yaml",
        f"""
        steps:
          - {{name: l, loop: [1, 2, 3, 4, 5, 6], where: item is odd, on_error: ignore, {ECHO}}}
          - {{run_on: always, params: {{output: end}}}}
        """,
    )
    first = project.cli("run", "p.yaml", "--limit", 2)
    assert (first.returncode, first.stdout.split(), status(project)) == (0, ["1", "3"], "suspended")
    assert "was suspended" in first.stderr and "loopkit resume" in first.stderr
    assert project.cli("prune", "--keep", 0).stderr.startswith("Deleted 0")
    assert project.cli("resume", "--limit", 1).stdout.split() == ["5", "end"]
    assert status(project) == "success"


def test_each_outer_loop_has_the_limit_also_in_a_child_and_no_inner_one(project):
    project.write("c.yaml", f"steps: [{{loop: [c, d], {ECHO}}}]")
    project.write(
        "p.yaml",
        f"""
        steps:
          - {{level: 1, loop: [a, b], pause: 0, steps: [{{loop: [1, 2], {ECHO}}}]}}
          - {{level: 1, action: pipeline.run, params: {{pipeline: c}}}}
        """,
    )
    assert sorted(project.cli("run", "p.yaml", "--limit", 1).stdout.split()) == ["1", "2", "c"]
    assert sorted(project.cli("resume").stdout.split()) == ["1", "2", "d"]


def test_a_failure_is_not_hidden_by_the_limit(project):
    project.write("p.yaml", "steps: [{loop: [1, 2], action: fail, on_error: finish}]")
    assert (project.cli("run", "p.yaml", "--limit", 1).returncode, status(project)) == (
        1,
        "failure",
    )


def test_no_item_is_taken_from_a_queue_and_then_left(project):
    project.write("loopkit.toml", 'plugins = ["jobs.py"]')
    project.write(
        "jobs.py",
        """
        import loopkit

        @loopkit.loop_action("take", read_only=False)
        def take(ctx):
            for file in sorted(ctx.project.glob("*.job")):
                file.unlink()
                yield file.stem
        """,
    )
    for name in "abc":
        project.write(f"{name}.job", "")
    project.write("p.yaml", "steps: [{action: take, steps: [{params: {output__ref: item}}]}]")
    assert project.cli("run", "p.yaml", "--limit", 1).stdout.split() == ["a"]
    assert project.cli("resume").stdout.split() == ["b", "c"]


def test_it_counts_the_items_of_batches_and_the_stale_items_of_an_update(project, edit):
    step = "steps: [{params: {output: \"{{ 'x' if item > 4 else '' }}{{ item }}\"}}]"
    project.write("p.yaml", f"steps: [{{loop__ref: range(8), parallel: 3, {step}}}]")
    project.cli("run", "p.yaml")
    edit("p.yaml", "'x'", "'y'")
    assert project.cli("resume", "--update", "--limit", 2).stdout.split() == ["y5", "y6"]
    assert (project.cli("resume").stdout.split(), status(project)) == (["y7"], "success")
    project.write("p.yaml", f"steps: [{{loop__ref: range(8), batch: 2, {ECHO}}}]")
    assert project.cli("run", "p.yaml", "--limit", 3).stdout == "[0, 1]\n[2]\n"
