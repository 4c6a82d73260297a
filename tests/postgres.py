"""Real databases for the tests. `.ci/postgres start DIR` prints the URL of a new server."""

import json
import os
import sqlite3
import uuid
from contextlib import closing

import pytest


@pytest.fixture(scope="session")
def postgres_url():
    url = os.environ.get("LOOPKIT_TEST_POSTGRES")
    if not url:
        pytest.skip("no PostgreSQL: set LOOPKIT_TEST_POSTGRES to what `.ci/postgres start` prints")
    return url


class Database:
    """The project's database `db`, and a way to it that does not go through loopkit."""

    def __init__(self, project, location, connect):
        self.location = location
        self.connect = connect
        self._project = project
        project.write("loopkit.toml", f"[databases]\ndb = '{location}'\n")

    def look(self, sql):
        with closing(self.connect()) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else None

    async def step(self, action, vars=None, **params):
        """Run a pipeline of one step, whose data is the output."""
        steps = [{"name": "it", "action": action, "params": {"database": "db", **params}}]
        declared = dict.fromkeys(vars or ())
        pipeline = {"vars": declared, "steps": steps, "output": "{{ steps.it.data }}"}
        return await self._project.run(json.dumps(pipeline, indent=1), **(vars or {}))

    async def steps(self, *queries, database="db"):
        """Run a `sql.query` step for each query. Return each one's rows, or its error."""
        steps = [
            {"name": f"q{n}", "action": "sql.query", "on_error": "ignore"}
            | {"params": {"database": database, "query": query}}
            for n, query in enumerate(queries)
        ]
        result = await self._project.run(json.dumps({"steps": steps}, indent=1))
        return [
            [tuple(row.values()) for row in step.data] if step.status == "success" else step.error
            for step in result.steps.values()
        ]

    async def rows(self, query, **vars):
        result = await self.step("sql.query", vars, query=query)
        assert result.status == "success", result.error
        return list(result.output)


@pytest.fixture
def sqlite(project):
    file = project.path / "test.db"
    database = Database(project, file.name, lambda: sqlite3.connect(file, isolation_level=None))
    database.look("vacuum")
    return database


@pytest.fixture
def postgres(project, postgres_url):
    """Each test has a schema of its own, whose name its connections bear too."""
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    options = f"options=-csearch_path%3D{name}&application_name={name}"
    url = f"{postgres_url}{'&' if '?' in postgres_url else '?'}{options}"
    database = Database(project, url, lambda: psycopg.connect(url, autocommit=True))
    database.look(f"create schema {name}")
    yield database
    database.look(f"drop schema {name} cascade")


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    return request.getfixturevalue(request.param)
