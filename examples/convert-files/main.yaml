description: Convert each note from Windows-1252 to UTF-8, unless that has been done.
steps:
  - name: folder
    action: shell.run
    params: {command: mkdir -p out/utf8}
  - name: notes
    action: files.list
    params: {pattern: "out/inbox/*.txt"}
  - name: convert
    notes: The result is renamed into place, so that a crash leaves no half file to pass for done.
    action: shell.run
    params:
      command: |
        result=out/utf8/{{ item.name }}
        iconv -f WINDOWS-1252 -t UTF-8 {{ item.file }} > "$result.part" &&
          mv "$result.part" "$result"
    loop__ref: steps.notes.data
    where: not ('out/utf8/' ~ item.name) | exists
    key: "{{ item.name }}"
    parallel: auto
    on_error: finish
  - params:
      output: >-
        Converted {{ steps.convert.counts.succeeded }},
        and skipped {{ steps.convert.counts.skipped }}
