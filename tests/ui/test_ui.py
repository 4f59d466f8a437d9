from rlworkbench import ui


def test_model_text_stays_text():
    html = ui.table([{"<b>": "<script>alert(1)</script> $3 and $8"}])._repr_html_()
    assert "<script>" not in html and "<b>" not in html and "&lt;script&gt;" in html
    assert "<a" not in ui.bars({"<a href=x>": 1.0}, "<a href=x>", "x", "y").to_json()


def test_an_explorer_redraws_from_its_controls():
    explorer = ui.mixed_groups_explorer()
    controls, output = explorer.children
    controls.children[0].value, controls.children[1].value = 0.5, 3
    assert "75% of groups of 3" in str(output.outputs)
