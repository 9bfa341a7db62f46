import pytest

from few_shot import FewShotError
from few_shot.datasets.files import list_folders, list_images


def create(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_images_are_found_in_order_among_clutter(tmp_path):
    root = tmp_path / ".hidden parent"
    images = ["B.JPG", "a b.png", "folder.png/c.webp", "z.TIFF", "猫.jpeg"]
    clutter = [".DS_Store", "._a b.png", "Thumbs.db", "notes.txt", "__MACOSX/x.png", ".git/y.png"]
    create(root, [*reversed(images), *clutter])
    assert list_images(root) == [root / name for name in images]
    assert list_folders(root) == [root / "folder.png"]


def test_what_may_be_an_image_is_kept_or_counted(tmp_path, caplog):
    kept = ["a.jp2", "a.jpe", "a.mpo", "a.tga", "b.AVIF"]
    create(tmp_path, [*kept, "IMG_1", "IMG_2.CR2", "logo.svg", "README", "notes.txt"])
    assert list_images(tmp_path) == [tmp_path / name for name in kept]
    assert "Passing over 3 file(s)" in caplog.text
    assert "IMG_1" in caplog.text


@pytest.mark.parametrize("folder", ["@eaDir/a.jpg", "#recycle", "$RECYCLE.BIN", "@__thumb"])
def test_thumbnails_and_waste_bins_hold_no_examples(tmp_path, folder):
    create(tmp_path, ["a.jpg", f"{folder}/SYNOPHOTO_THUMB_M.jpg"])
    assert list_images(tmp_path) == [tmp_path / "a.jpg"]


def test_links_are_followed_but_not_in_circles(tmp_path):
    create(tmp_path, ["elsewhere/a.png", "root/b.png"])
    root = tmp_path / "root"
    try:
        (root / "link").symlink_to(tmp_path / "elsewhere", target_is_directory=True)
        (root / "loop").symlink_to(root, target_is_directory=True)
    except OSError:
        pytest.skip("this account cannot make symbolic links")
    assert list_images(root) == [root / "b.png", root / "link" / "a.png"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FewShotError, match="nowhere"):
        list_images(tmp_path / "nowhere")
