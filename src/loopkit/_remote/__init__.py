"""The two ends of a backend, which runs children on other machines."""
