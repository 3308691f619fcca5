"""A throwaway PostgreSQL on loopback."""

import itertools
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil
import psycopg

from tests.support import create_store, free_port


def find_programs():
    on_path = [Path(found).resolve() for found in [shutil.which("initdb")] if found]
    return next((each.parent for each in [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *on_path]), None)


class Postgres:
    def __init__(self, *, durable=False):
        self._programs, self._port = find_programs(), free_port()
        self._folder, self._numbers = Path(tempfile.mkdtemp(prefix="agentloop-pg-")), itertools.count()
        self._options = f"-h 127.0.0.1 -p {self._port} -k '' -c fsync={'on' if durable else 'off'}"
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.

    def __enter__(self):
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8", "--locale=C")
        self.start()
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        self._run("pg_ctl", "start", "--wait", "--log", self._folder / "log", "-o", self._options)

    def crash(self):
        self._run("pg_ctl", "stop", "--mode", "immediate")

    @property
    def cpu_seconds(self):
        server = psutil.Process(int((self._folder / "data/postmaster.pid").read_text().split()[0]))
        seconds = 0
        for each in (*server.children(), server):
            with suppress(psutil.NoSuchProcess):  # Its time has gone to the server's.
                seconds += sum(each.cpu_times()[:4])
        return seconds

    def new_database(self, template="template1"):
        name = f"store{next(self._numbers)}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            by_files = "STRATEGY FILE_COPY" if connection.info.server_version >= 150000 else ""
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template} {by_files}")
        return self._url(name)

    def new_store(self):
        """A database with the tables of an empty store. To copy them takes a fifth of the time of the migrations."""
        return self.new_database(self._empty_store)

    def drop_database(self, url):
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def dump(self, url):
        """Plain SQL that any client can run, so without COPY and without psql's own commands."""
        command = [self._programs / "pg_dump", "--no-owner", "--no-privileges", "--inserts", url]
        script = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
        return re.sub(rb"(?m)^\\(un)?restrict \w+\n", b"", script)

    @cached_property
    def _empty_store(self):
        create_store(self._folder, url := self.new_database())
        return url.rpartition("/")[2]

    def _url(self, name):
        return f"postgresql://test@127.0.0.1:{self._port}/{name}"

    def _run(self, program, *words):
        command = [self._programs / program, "--pgdata", self._folder / "data", *words]
        subprocess.run(command, check=True, user=self._user, cwd=self._folder, stdout=subprocess.DEVNULL)
