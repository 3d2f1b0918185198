"""Programs that are killed at the worst moment: `python committing.py django|sqlalchemy|relay DATABASE_URL`."""

import os
import signal
import sys
from contextlib import suppress

import sqlalchemy as sa


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def plan(name):
    return {"plan_id": name, "steps": [{"tool": "bank.send", "args": {"ref": name, "cents": 1}}]}


def with_django(url):
    import django
    from django.conf import settings
    from django.core.management import call_command
    from django.db import transaction

    from planward.django import submit

    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": url.database}
    if url.host:
        database |= {"ENGINE": "django.db.backends.postgresql", "OPTIONS": dict(url.query)}
        database |= {"HOST": url.host, "PORT": url.port, "USER": url.username, "PASSWORD": url.password}
    settings.configure(INSTALLED_APPS=["planward.django"], DATABASES={"default": database})
    django.setup()
    call_command("makemigrations", check=True)
    call_command("migrate")
    with suppress(KeyError), transaction.atomic():
        submit(plan("rolled-back"))
        raise KeyError
    with transaction.atomic():
        transaction.on_commit(die)
        with suppress(KeyError), transaction.atomic():
            submit(plan("in-a-savepoint-that-was-rolled-back"))
            raise KeyError
        with transaction.atomic():
            submit(plan("committed"))


def with_sqlalchemy(url):
    from sqlalchemy.orm import Session

    from planward.sqlalchemy import add_table, submit

    engine = sa.create_engine(url.set(drivername="postgresql+psycopg") if url.host else url)
    add_table(sa.MetaData()).create(engine)
    with Session(engine) as session:
        submit(session, plan("rolled-back"))
    with Session(engine) as session, session.begin():
        submit(session, plan("committed"))
        with suppress(KeyError), session.begin_nested():
            submit(session, plan("in-a-savepoint-that-was-rolled-back"))
            raise KeyError
    die()


def relay(_):
    from planward.cli import main

    sa.event.listen(sa.Engine, "before_cursor_execute", lambda _, __, sql, *rest: sql.startswith("DELETE") and die())
    main(["relay", sys.argv[2], "--once"])


if __name__ == "__main__":
    {"django": with_django, "sqlalchemy": with_sqlalchemy, "relay": relay}[sys.argv[1]](sa.make_url(sys.argv[2]))
