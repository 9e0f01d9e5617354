/** The values that one trial measured, by metric key. */
export type Measurements = Record<string, number>;

/** Uses the nearest-rank method. `quantile` is between 0 and 1. */
export function getPercentile(values: number[], quantile: number): number {
  return values.toSorted((a, b) => a - b)[Math.ceil(values.length * quantile) - 1] ?? NaN;
}

export function getMedian(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return getMean(sorted.slice(Math.floor(middle), Math.ceil(middle) + 1));
}

export const getSum = (values: number[]): number => values.reduce((total, value) => total + value, 0);

export const getMean = (values: number[]): number => getSum(values) / values.length;
