description: Load each region's feed, and publish either all of them or none.
steps:
  - name: feeds
    level: 1
    action: files.list
    params: {pattern: "feeds/*.csv"}
  - name: load
    level: 2
    action: pipeline.trigger
    params:
      rows__ref: steps.feeds.data
      max_triggers: 20
      pipeline: load
      set: {region: "{{ row.name | stem }}"}
    key: "{{ row.name }}"
    parallel: 3
  - name: publish
    notes: A trigger gives one row of results for each row of its input, in the same order.
    level: 3
    action: pipeline.trigger
    params:
      rows__ref: steps.load.data
      only_if: all_succeeded
      pipeline: publish
      set: {region: "{{ steps.feeds.data[iteration.index - 1].name | stem }}"}
  - name: alarm
    level: 3
    params: {output: "Nothing is published: {{ item.error }}"}
    loop__ref: steps.load.data
    where: item.status == 'failure'
    pause: 0
