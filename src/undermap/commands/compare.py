"""``undermap compare``."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from undermap.commands.command import command
from undermap.core.errors import InputError
from undermap.core.outputs import claim_outputs, files_in
from undermap.core.staging import staged
from undermap.features.selection import read_inputs
from undermap.model.fitting import fit_model
from undermap.model.storage import FILE_NAME
from undermap.options import CompareOptions
from undermap.properties import property_for, require_paper
from undermap.report.compare import COMPARE_FILES, contest_findings, contest_methods, contest_sections, write_comparison
from undermap.report.results import CompareResult
from undermap.studies.compare.contest import learners_of, pairings_of, run_contest, schemes_of
from undermap.studies.compare.study import Comparison, feature_sets, for_the_table


@command(CompareOptions)
def compare(options: CompareOptions) -> Any:
    """Score feature sets, learners and ways of holding rows out, on shared folds.

    Choose it to learn whether the embeddings, a covariate or another learner really help, or how an existing map
    fares on the same rows. ``protocol="paper"`` repeats the published experiment on the ``property`` instead.

    Returns
    -------
    CompareResult
        With the scores as ``table``, and with ``save`` the winner as ``model``.
    """
    preset = property_for(options)
    if options.protocol is not None:
        require_paper(preset)
        return preset.paper(options)
    files = claim_outputs(files_in(options.out, [*COMPARE_FILES, *[FILE_NAME] * options.save]), options)
    learners, schemes = learners_of(options.learner), schemes_of(options.cv, has_groups=options.group is not None)
    inputs = read_inputs(for_the_table(options), preset)
    recipe = inputs.predictors.recipe
    pairings = pairings_of(feature_sets(options.features, recipe), learners)
    if options.save and not any(pairing.features.can_be_saved(recipe) for pairing in pairings):
        raise InputError("A saved model has the embeddings at every scale. Add 'embeddings' to --features.")
    study = Comparison.of(inputs, options, preset)
    study, rules = study.with_rule(preset.rule_of_thumb(study.overlay, options), study.scored)
    study = replace(study, references=study.references | rules)
    contest, model = run_contest(study, pairings, schemes), None
    if options.save:
        features, learner = contest.best_to_save(study)
        method = replace(study.method, learner=learner)
        model = fit_model(features.narrowed(study.overlay), study.region, method, options, preset).model
        study = study.noting(f"The saved model is {learner} on {features.label}, the best with the embeddings.")
    result = CompareResult(files, contest.table, contest_findings(study, contest), model)
    if options.out is not None:
        with staged(Path(options.out)) as stage:
            sections, methods = contest_sections(study, contest), contest_methods(study, contest)
            write_comparison(stage, study, result, sections, methods, tone="" if contest.has_skill else "bad")
    return result
