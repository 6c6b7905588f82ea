"""locale.setlocale, and what follows it."""

import functools
import locale
import os
import shutil
import subprocess
import time

import pytest

from tests.runtime.isolation.directory_programs import in_thread
from tests.runtime.isolation.environment_programs import export
from tests.runtime.isolation.table import row

GERMAN = "de_DE.UTF-8"


@functools.cache
def folder_with_german():
    if not shutil.which("localedef") or not os.path.exists("/usr/share/i18n/locales/de_DE"):
        pytest.skip("needs Debian's locales")
    folder = os.environ["TEST_TMPDIR"]
    subprocess.run(["localedef", "-i", "de_DE", "-f", "UTF-8", f"{folder}/{GERMAN}"], check=True)
    return folder


def choose(category, name):
    try:
        chosen = locale.setlocale(category, name)
    except locale.Error as error:
        return str(error)
    return chosen if category != locale.LC_ALL or ";" not in chosen else "several"


def habits():
    return (
        [locale.setlocale(each) for each in (locale.LC_NUMERIC, locale.LC_TIME, locale.LC_COLLATE)],
        (f"{1234567.5:n}", locale.atof("1.250"), locale.localeconv()["currency_symbol"]),
        (time.strftime("%B %x", time.gmtime(6_000_000)), locale.nl_langinfo(locale.DAY_1)),
        (sorted("zäBa", key=locale.strxfrm), locale.strcoll("ä", "z") < 0),
    )


@row("locale")
def each_worker_has_a_locale(start):
    export("LOCPATH", folder_with_german())
    first, second, third = start(), start(), start()
    seen = [first(choose, locale.LC_ALL, GERMAN), second(in_thread, choose, locale.LC_TIME, GERMAN)]
    seen += [first(choose, locale.LC_ALL, "no_SUCH"), first(choose, 99, "C")]
    seen += [first(in_thread, habits), second(habits), third(habits), habits()]
    first.close()
    return [*seen, start()(habits)]


@row("locale")
def a_locale_comes_from_the_workers_variables_and_can_be_put_back(start):
    export("LOCPATH", folder_with_german())
    worker = start()
    for name, value in {"LC_ALL": "", "LC_CTYPE": "", "LC_NUMERIC": "C", "LANG": GERMAN}.items():
        worker(export, name, value)
    worker(choose, locale.LC_ALL, "")
    saved, seen = worker(locale.setlocale, locale.LC_ALL), [worker(habits)]
    for name in ("C", saved):
        seen += [worker(choose, locale.LC_ALL, name), worker(habits)]
    return saved, seen


@row("locale")
def each_worker_has_a_text_domain(start):
    first, second = start(), start()
    first(locale.textdomain, "first")
    seen = [worker(locale.textdomain, None) for worker in (first, second)]
    return seen, locale.textdomain(None), first(locale.gettext, "untranslated")
