import type { Goal, Metric } from '../harness/benchmark-case.ts';
import type { CandidateResult, CaseResult } from '../harness/results.ts';
import { getMedian } from '../harness/statistics.ts';

export const formatNumber = (value: number): string => value.toLocaleString('en-US', { maximumSignificantDigits: 3 });

export function getMetricValues(candidate: CandidateResult, { key }: Metric): number[] {
  return candidate.error ? [] : candidate.rounds.flatMap((measurements) => measurements[key] ?? []);
}

export function getMetricMedian(candidate: CandidateResult | undefined, metric: Metric): number | undefined {
  const values = candidate ? getMetricValues(candidate, metric) : [];
  return values.length > 0 ? getMedian(values) : undefined;
}

/** Returns a ratio that is above 1 if `value` is better than `reference`. */
export function getSpeedup({ better }: Metric, value: number, reference: number): number {
  return better === 'higher' ? value / reference : reference / value;
}

export function getMetricTitle(benchmarkCase: CaseResult, { label }: Metric): string {
  return `${benchmarkCase.title}${label ? `: ${label}` : ''}`;
}

export interface GoalResult {
  goal: string;
  result: string;
  status: 'met' | 'MISSED' | 'not measured';
}

export function evaluateGoals(benchmarkCase: CaseResult, metric: Metric): GoalResult[] {
  return (metric.goals ?? []).map((goal) => evaluateGoal(benchmarkCase, metric, goal));
}

function evaluateGoal(benchmarkCase: CaseResult, metric: Metric, goal: Goal): GoalResult {
  const getCandidateMedian = (name: string): number | undefined =>
    getMetricMedian(
      benchmarkCase.candidates.find((candidate) => candidate.name === name),
      metric,
    );
  const value = getCandidateMedian(goal.candidateName ?? 'ours');
  const prefix = goal.candidateName ? `${goal.candidateName}: ` : '';
  const notMeasured = { result: '', status: 'not measured' } as const;

  if (!('minRatio' in goal)) {
    const text = 'atMost' in goal ? `at most ${goal.atMost}` : `at least ${goal.atLeast}`;
    const description = { goal: `${prefix}${text} ${metric.unit}` };
    if (value === undefined) return { ...description, ...notMeasured };
    const isMet = 'atMost' in goal ? value <= goal.atMost : value >= goal.atLeast;
    return { ...description, result: `${formatNumber(value)} ${metric.unit}`, status: isMet ? 'met' : 'MISSED' };
  }

  const description = { goal: `${prefix}${goal.minRatio}x` };
  const ratios = goal.relativeTo.flatMap((name) => {
    const otherValue = getCandidateMedian(name);
    if (value === undefined || otherValue === undefined) return [];
    return { name, ratio: getSpeedup(metric, value, otherValue) };
  });
  // The goal cannot be evaluated if a candidate is missing, because that candidate could be the best one.
  if (ratios.length < goal.relativeTo.length) return { ...description, ...notMeasured };
  const { name, ratio } = ratios.toSorted((a, b) => a.ratio - b.ratio)[0]!;
  return { ...description, result: `${ratio.toFixed(2)}x ${name}`, status: ratio >= goal.minRatio ? 'met' : 'MISSED' };
}
