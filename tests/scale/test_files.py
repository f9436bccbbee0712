import errno

import pytest

from legonet.core.errors import InputError
from legonet.core.files import OutputFolder, output_folder, write_atomically


def names(folder):
    return sorted(path.name for path in folder.iterdir() if path.is_file())


@pytest.mark.parametrize(
    ("name", "beside"),
    [("1.2.3.nii.gz", "1.2.3-new.nii.gz"), ("a.b/c.seg.nrrd", "a.b/c-new.seg.nrrd"), ("notes", "notes-new")],
)
def test_an_edited_file_is_kept_and_the_new_goes_beside_it(tmp_path, name, beside):
    with output_folder(tmp_path, "test", {}) as folder:
        folder.write(name, "first").write_text("mine")
        assert folder.write(name, "second") == folder.write(name, "third") == tmp_path / beside
    assert ((tmp_path / name).read_text(), (tmp_path / beside).read_text()) == ("mine", "third")


def test_an_edit_saved_while_the_result_is_being_made_survives(tmp_path):
    def slowly(path):
        path.write_text("second")
        (tmp_path / "a.csv").write_text("mine")

    with output_folder(tmp_path, "test", {}) as folder:
        folder.write("a.csv", "first")
        folder.write("a.csv", slowly)
    assert (tmp_path / "a.csv").read_text() == "mine"


def test_two_writers_never_make_a_file_look_edited(tmp_path, monkeypatch):
    replace = type(tmp_path).replace

    def overtaken(source, target):
        if target.name == "a.txt" and source.read_text() == "slow":
            OutputFolder(tmp_path).write("a.txt", "quick", inputs="2")
        return replace(source, target)

    monkeypatch.setattr(type(tmp_path), "replace", overtaken)
    with output_folder(tmp_path, "test", {}) as folder:
        folder.write("a.txt", "slow", inputs="1")
        assert folder.inputs_of("a.txt") == "1"


def test_a_full_disk_keeps_the_old_file_and_names_it(tmp_path):
    def half(path):
        path.write_text("ha")
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    write_atomically(tmp_path / "a.txt", "old")
    with pytest.raises(OSError, match=r"[/\\]a\.txt could not be written \(No space.*Free some"):
        write_atomically(tmp_path / "a.txt", half)
    assert names(tmp_path) == ["a.txt"] and (tmp_path / "a.txt").read_text() == "old"


def test_the_longest_name_can_be_written(tmp_path):
    write_atomically(tmp_path / ("x" * 251 + ".txt"), "long")
    assert len(names(tmp_path)[0]) == 255


def test_only_our_own_leftovers_are_removed(tmp_path):
    with output_folder(tmp_path, "test", {}), output_folder(tmp_path / "inner", "test", {}):
        pass
    for name in (".partial-0123abcd-a.txt", ".partial-notes", "inner/.partial-0123abcd-a.txt"):
        (tmp_path / name).touch()
    with output_folder(tmp_path, "test", {}):
        assert names(tmp_path) == [".partial-notes"]
        assert names(tmp_path / "inner") == [".partial-0123abcd-a.txt"]


def test_other_work_is_refused(tmp_path):
    def reopen(folder, command="test", **settings):
        with output_folder(folder, command, settings) as opened:
            opened.write("a.txt", "ours")

    with output_folder(tmp_path / "out", "refused before it wrote", {}):
        pass
    reopen(tmp_path / "out", model=1)
    reopen(tmp_path / "out")  # A setting that is left out is not forgotten.
    with pytest.raises(InputError, match="different model"):
        reopen(tmp_path / "out", model=2)
    with pytest.raises(InputError, match="results of `legonet test`"):
        reopen(tmp_path / "out", "other")
    with pytest.raises(InputError, match="already holds other files"):
        reopen(tmp_path)
    with pytest.raises(InputError, match="cannot be written to"):
        reopen(tmp_path / "out" / "a.txt" / "below")
    (tmp_path / "out" / ".legonet" / "settings.json").write_text("")
    with pytest.raises(InputError, match=r"settings\.json is damaged"):
        reopen(tmp_path / "out")
