"""Run by each kernel as it starts: notes every learner, and whether its recipe follows the tier."""


def _count_runs():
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


_count_runs()
