description: Export each active tenant in the workbook, and hand back the rows that failed.
steps:
  - name: tenants
    action: xlsx.read
    params: {filename: tenants.xlsx}
  - name: export
    action: loop.rows
    params: {rows__ref: steps.tenants.data, test_column: Active, pipeline: export_tenant}
    key: "{{ row.tenant_id }}"
    parallel: 8
    tolerate: 2%
  - name: hand_back
    run_on: always
    condition: steps.export.status != 'skipped'
    action: csv.write
    params:
      rows__ref: steps.export.data | selectattr('status', 'eq', 'failure') | map(attribute='item')
      filename: out/failed.csv
  - params:
      output: >-
        Exported {{ steps.export.counts.succeeded }} tenants;
        {{ steps.hand_back.data.rows }} to mend in {{ steps.hand_back.data.path }}
