"""File trees like those of real boards, and the environment in which a command takes one for its own."""

import json
import os
from pathlib import Path

DOUBLES = Path(__file__).with_name("nvidia_double")

NANO_RAILS = {"VDD_IN": (5000, 1600), "VDD_CPU_GPU_CV": (5000, 500), "VDD_SOC": (5000, 400)}
GPU = "sys/class/devfreq/17000000.gpu"
CPU = "sys/devices/system/cpu/cpu0/cpufreq"
OVER_CURRENT = "sys/class/hwmon/hwmon4/oc3_event_cnt"


def write_tree(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        # Replaced, so that a sampler never sees a file half written.
        path.with_name(".new").write_text(str(content))
        path.with_name(".new").replace(path)
    return root


def rail_files(rails, chip="1-0040/hwmon/hwmon1"):
    """`rails` gives millivolts and milliamperes."""
    files = {"in7_label": "sum of shunt voltages\n", "in7_input": "1200\n"}
    for channel, (name, (millivolts, milliamperes)) in enumerate(rails.items(), start=1):
        files |= {
            f"in{channel}_label": f"{name}\n",
            f"in{channel}_input": millivolts,
            f"curr{channel}_input": milliamperes,
        }
    return {f"sys/bus/i2c/drivers/ina3221/{chip}/{name}": content for name, content in files.items()}


def device_tree(model, *compatible):
    return {
        "proc/device-tree/model": f"{model}\0",
        "proc/device-tree/compatible": "\0".join([*compatible, ""]),
    }


def memory_in_use(megabytes):
    total, available = 7600 * 1024, (7600 - megabytes) * 1024
    return {"proc/meminfo": f"MemTotal:  {total} kB\nMemFree:  1 kB\nMemAvailable:  {available} kB\n"}


def orin_nano(root, rails=NANO_RAILS):
    """In its 15W mode at 8 W, with its clocks free."""
    zones = {"cpu": 51_250, "gpu": 53_500, "cv0": -256_000, "soc0": ""}
    files = {
        **device_tree("Carrier 7 with Orin Nano", "nvidia,p3768-0000+p3767-0005-super", "nvidia,tegra234"),
        **rail_files(rails),
        **memory_in_use(1500),
        "etc/nv_tegra_release": "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic, EABI: aarch64\n",
        "etc/nvpmodel.conf": "".join(
            f"< POWER_MODEL ID={number} NAME={name} >\nCPU_ONLINE CORE_0 1\n"
            for number, name in enumerate(["15W", "25W", "MAXN_SUPER"])
        ),
        "var/lib/nvpmodel/status": "pmode:0000",
        "sys/class/hwmon/hwmon4/name": "soctherm_oc\n",
        OVER_CURRENT: 3,
        "sys/class/devfreq/15480000.nvdec/cur_freq": 115_200_000,
        **{f"{GPU}/{kind}_freq": mhz * 10**6 for kind, mhz in (("min", 306), ("max", 612), ("cur", 510))},
        **{
            f"{CPU}/scaling_{kind}_freq": mhz * 10**3
            for kind, mhz in (("min", 730), ("max", 1498), ("cur", 1190))
        },
    }
    for number, (zone, millidegrees) in enumerate(zones.items()):
        files[f"sys/class/thermal/thermal_zone{number}/type"] = f"{zone}-thermal\n"
        files[f"sys/class/thermal/thermal_zone{number}/temp"] = millidegrees
    return write_tree(root, files)


def write_tool(root, name, script):
    write_tree(root, {f"usr/bin/{name}": f"#!/bin/sh\n{script}\n"})
    (root / "usr/bin" / name).chmod(0o755)


def board_variables(folder, **double):
    """An Orin Nano in `folder`, with a store of its own. `double` sets what NVIDIA's doubles pretend."""
    if not (folder / "root").exists():
        orin_nano(folder / "root")
    return {
        "EDGEPATCH_SYSROOT": str(folder / "root"),
        "EDGEPATCH_HOME": str(folder / "store"),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(DOUBLES), os.environ.get("PYTHONPATH")])),
        "DOUBLE_LOG": str(folder / "double.log"),
        **{f"DOUBLE_{name.upper()}": str(value) for name, value in double.items()},
    }


def on_board(folder, **double):
    return {**os.environ, **board_variables(folder, **double)}


def engine_builds(folder):
    events = map(json.loads, (folder / "double.log").read_text().splitlines())
    return [event for event in events if event["event"] == "build"]
