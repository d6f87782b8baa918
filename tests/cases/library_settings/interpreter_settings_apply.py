"""The time zone, locale, calendar, translations and the interpreter's limits hold in workers."""

import builtins
import calendar
import datetime
import gettext
import locale
import os
import socket
import sys
import time
import warnings
import zoneinfo

from torch.utils.data import DataLoader, Dataset


class Shouting(gettext.NullTranslations):
    def gettext(self, message):
        return message.upper()


def depth(n):
    return n and 1 + depth(n - 1)


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        try:
            warnings.warn("bad row", UserWarning, stacklevel=1)
            skipped = False
        except UserWarning:
            skipped = True
        return {
            "zone": str(datetime.datetime.fromtimestamp(0)),
            "locale": locale.setlocale(locale.LC_ALL),
            "week": calendar.monthcalendar(2020, 1)[0],
            "translated": builtins._("cat"),
            "domain": gettext.textdomain(),
            "digits": len(str(10**5000)),
            "depth": depth(3000),
            "skipped": skipped,
            "tzpath": zoneinfo.TZPATH,
            "timeout": socket.getdefaulttimeout(),
        }


if __name__ == "__main__":
    os.environ["TZ"] = "JST-9"
    time.tzset()
    locale.setlocale(locale.LC_ALL, "C.UTF-8")
    calendar.setfirstweekday(calendar.SUNDAY)
    Shouting().install()
    gettext.textdomain("labels")
    sys.set_int_max_str_digits(0)
    sys.setrecursionlimit(10_000)
    zoneinfo.reset_tzpath([])
    socket.setdefaulttimeout(100)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "bad row")
        seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
        wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
