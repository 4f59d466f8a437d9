"""Run by each kernel as it starts, to count what a lesson trains and which names it needs."""


def _count_runs():
    """Notes every learner, and whether its recipe follows the tier."""
    import os

    from rlworkbench.course.lesson import Lesson
    from rlworkbench.training.learner import Learner

    mark = 4097  # of vllm_max_model_length, which every copy of a recipe keeps, and nothing reads
    on, start = Lesson.on, Learner.__init__

    def marked(lesson, topic):
        return on(lesson, topic).changed(vllm_max_model_length=mark)

    def counted(learner, *arguments, **settings):
        start(learner, *arguments, **settings)
        with open(os.environ["RUNS_COUNTED_IN"], "a") as file:
            print("tier" if learner.recipe.vllm_max_model_length == mark else "pocket", file=file)

    open(os.environ["RUNS_COUNTED_IN"], "a").close()
    Lesson.on, Learner.__init__ = marked, counted


def _count_names(shell):
    """Notes what open cells import from the package, and each attribute that they read of one of
    its modules, classes or objects. `rw` and `ui` themselves are not counted.
    """
    import ast
    import builtins
    import json
    import os

    open_cells = json.loads(os.environ["OPEN_CELLS"])

    def note(*names):
        with open(os.environ["NAMES_COUNTED_IN"], "a") as file:
            print(*names, file=file)

    def is_ours(value):
        kind = value if isinstance(value, type) else type(value)
        home = value.__name__ if isinstance(value, type(os)) else kind.__module__
        return home.partition(".")[0] == "rlworkbench"

    seen = set()

    def read(value, name):
        if name not in seen and is_ours(value):
            seen.add(name)
            note(name)
        return value

    class Watch(ast.NodeTransformer):
        def visit_ImportFrom(self, node):
            if node.module.startswith("rlworkbench"):
                note(*(alias.name for alias in node.names if alias.name != "ui"))
            return node

        def visit_Attribute(self, node):
            if isinstance(node.value, ast.Name):  # so that a branch which never runs counts too
                read(shell.user_ns.get(node.value.id), node.attr)
            self.generic_visit(node)
            arguments = [node.value, ast.Constant(node.attr)]
            node.value = ast.Call(ast.Name("_read_of_ours", ast.Load()), arguments, [])
            return node

    def choose(cell):
        shell.ast_transformers[:] = [Watch()] if cell.raw_cell in open_cells else []

    builtins._read_of_ours = read
    shell.events.register("pre_run_cell", choose)


if __import__("pathlib").Path.cwd().name == "notebooks":  # a warm-up need not wait for torch
    _count_runs()
    _count_names(get_ipython())
