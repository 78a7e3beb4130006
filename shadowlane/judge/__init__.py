"""A model scores sampled answers, and says whether the candidate's are worse."""

from shadowlane.features import Doctor, Eraser, Feature, Hub, Jobs, Worker


class JudgeFeature(Feature):
    def doctor(self) -> Doctor:
        from shadowlane.judge import doctor

        return Doctor(lines=doctor.lines)

    def hub(self) -> Hub:
        from shadowlane.judge import metrics, pages

        return Hub(panels=pages.panels, metrics=metrics.collect)

    def jobs(self) -> Jobs:
        from shadowlane.judge import conditions, jobs

        return Jobs([jobs.judge, jobs.themes], alerts=conditions)

    def worker(self) -> Worker:
        from shadowlane.judge import worker

        return worker

    def eraser(self) -> Eraser:
        from shadowlane.judge import erasing

        return Eraser(stored=erasing.from_redis)


FEATURE = JudgeFeature()
