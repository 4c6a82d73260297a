description: Work out each shop's takings, three shops at a time, and join the results.
steps:
  - name: shops
    action: csv.read
    params: {filename: shops.csv}
  - name: takings
    action: loop.rows
    params: {rows__ref: steps.shops.data, pipeline: shop}
    parallel: 3
    retries: 2
    retry_delay: 0.5
  - name: all
    action: records.merge
    params: {step: takings, name: takings.csv, filename: out/takings.csv}
  - name: joined
    action: file.read
    params: {filename: out/takings.csv}
  - params: {output: "\n{{ steps.all.data.path }}:\n{{ steps.joined.data }}"}
