"""`run.error` and `iteration.idempotency_key`."""


async def test_run_error_is_the_first_failure_that_counts(project):
    await project.run("""
        steps:
          - {action: fail, params: {message: ignored}, on_error: ignore}
          - params: {output: "[{{ run.error }}]"}
          - {action: fail, params: {message: first}}
          - {action: fail, params: {message: second}, run_on: failure}
          - {run_on: always, loop: [1], steps: [{params: {output: "${ run.error }"}}]}
    """)
    assert project.printed == ["[]", "first"]


async def test_an_items_handler_has_that_items_error_and_a_retry_starts_without(project, clock):
    await project.run("""
        steps:
          - loop: [a, b]
            parallel: 2
            retries: 1
            steps:
              - action: fail
                params: {message: "no {{ item }}"}
                condition: iteration.attempt == 1
              - {run_on: always, params: {output: "{{ item }}: {{ run.error }}"}}
          - params: {output: "after: {{ run.error }}"}
    """)
    assert sorted(project.printed) == ["a: ", "a: no a", "after: ", "b: ", "b: no b"]


async def test_the_key_in_an_expression_is_the_one_that_the_action_has(project, probe):
    params = "{value__ref: iteration.idempotency_key, seconds: 1, fails: 1}"
    call = f"action: probe, params: {params}, retries: 1"
    project.write("c.yaml", f"steps: [{{{call}}}]")
    await project.run(f"""
        steps:
          - {{level: 1, {call}}}
          - {{level: 1, steps: [{{{call}}}]}}
          - {{level: 1, loop: [1, 1], pause: 0, {call}}}
          - {{level: 1, loop: [1, 2], pause: 0, steps: [{{{call}}}, {{{call}}}]}}
          - {{level: 1, action: pipeline.run, params: {{pipeline: c}}}}
    """)
    assert (probe.calls, len(probe.calls), len(set(probe.calls))) == (probe.keys, 18, 9)


async def test_the_key_does_not_keep_a_call_from_the_cache(project):
    text = "steps: [{params: {output: '${ iteration.idempotency_key }'}, cache: true}]"
    for _ in range(2):
        await project.run(text)
    assert [len(line) for line in project.printed] == [32]
