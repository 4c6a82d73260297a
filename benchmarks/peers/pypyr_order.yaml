steps:
  - name: pypyr.steps.py
    in:
      py: |
        from datetime import date
        id, quantity, amount = int(row["id"]), int(row["quantity"]), float(row["amount"])
        day, is_member = date.fromisoformat(row["day"]), row["is_member"] == "yes"
        assert quantity >= 1
        save("id", "quantity", "amount", "day", "is_member")
  - name: pypyr.steps.set
    in:
      set:
        total: !py amount * quantity * (0.9 if is_member else 1)
  - name: pypyr.steps.set
    in:
      set:
        label: !py row["name"].upper() + " of " + row["city"]
        output: !py dict(id=id, total=round(total, 2), label=label, day=day)
  - name: pypyr.steps.filewrite
    run: "{writes}"
    in: {fileWrite: {path: "receipts/{id}/receipt.txt", payload: "{label}: {total}"}}
