import { getBaselineName } from '../harness/candidate.ts';
import type { CaseResult, RunInfo } from '../harness/results.ts';
import {
  evaluateGoals,
  formatNumber,
  getMetricMedian,
  getMetricTitle,
  getMetricValues,
  getSpeedup,
} from './metrics.ts';

export function printCase(result: CaseResult, run: RunInfo): void {
  for (const metric of result.metrics) {
    console.log(`\n${getMetricTitle(result, metric)} (${result.store}, ${metric.unit}, ${metric.better} is better)`);
    printColumns(
      result.candidates.flatMap((candidate) => {
        const median = getMetricMedian(candidate, metric);
        if (median === undefined) return candidate.error ? [[candidate.name, 'FAILED', candidate.error]] : [];
        const values = getMetricValues(candidate, metric);
        const range =
          values.length > 1 ? `${formatNumber(Math.min(...values))} to ${formatNumber(Math.max(...values))}` : '';
        const { startedAt } = candidate.run;
        const source = startedAt === run.startedAt ? '' : `from the run of ${startedAt.slice(0, 16)}`;
        return [[candidate.name, formatNumber(median).padStart(8), range, source]];
      }),
    );
  }
  console.log();
}

export function printGoals(results: CaseResult[]): void {
  const rows = results.flatMap((caseResult) =>
    caseResult.metrics.flatMap((metric) =>
      evaluateGoals(caseResult, metric).map(({ goal, result, status }) => [
        caseResult.id,
        caseResult.store,
        metric.label ?? '',
        goal,
        result,
        status,
      ]),
    ),
  );
  if (rows.length > 0) printColumns([['Case', 'Store', '', 'Goal', 'Ours', ''], ...rows]);
}

/** Prints each median next to that of the baseline. Saved results of earlier runs must not be in `results`. */
export function printBaselineComparison(results: CaseResult[]): void {
  const rows = [['Case', 'Store', 'Candidate', 'Metric', 'Ours', 'Baseline', 'Speedup']];
  for (const { id, store, metrics, candidates } of results) {
    for (const candidate of candidates) {
      const baseline = candidates.find(({ name }) => name === getBaselineName(candidate.name));
      for (const metric of metrics) {
        const value = getMetricMedian(candidate, metric);
        const baselineValue = getMetricMedian(baseline, metric);
        if (value === undefined || baselineValue === undefined) continue;
        // A ratio is meaningless for a value of 0 or less, which lateness and heap growth can have.
        const speedup = value > 0 && baselineValue > 0 ? `${getSpeedup(metric, value, baselineValue).toFixed(3)}x` : '';
        const label = [metric.label, metric.unit].filter(Boolean).join(', ');
        rows.push([id, store, candidate.name, label, formatNumber(value), formatNumber(baselineValue), speedup]);
      }
    }
  }
  if (rows.length === 1) return;
  console.log();
  printColumns(rows);
}

export function printColumns(rows: string[][]): void {
  const getWidth = (column: number): number => Math.max(...rows.map((cells) => cells[column]?.length ?? 0));
  for (const cells of rows) {
    console.log(`  ${cells.map((cell, column) => cell.padEnd(getWidth(column))).join('  ')}`.trimEnd());
  }
}
