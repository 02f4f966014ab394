"""A user's own package with one entry point, as pip would leave it."""


def install_plugin(folder, monkeypatch, group, name, source, attribute):
    module = f"{name}_{group.rpartition('.')[2]}".replace("-", "_")
    metadata = folder / "site" / f"{module}-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\n{name} = {module}:{attribute}\n")
    (metadata.parent / f"{module}.py").write_text(source)
    monkeypatch.syspath_prepend(metadata.parent)
