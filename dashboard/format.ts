const integerFormat = new Intl.NumberFormat('en');
const compactFormat = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });
const percentFormat = new Intl.NumberFormat('en', { style: 'percent', maximumSignificantDigits: 2 });
const dateTimeFormat = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'long' });

export const formatCount = (value: number): string => integerFormat.format(value);
export const formatCompact = (value: number): string => compactFormat.format(value);
export const formatPercent = (value: number): string => percentFormat.format(value);
export const formatDateTime = (iso: string): string => dateTimeFormat.format(new Date(iso));
export const pluralize = (value: number, noun: string): string =>
  `${formatCount(value)} ${noun}${value === 1 ? '' : 's'}`;

const UNITS = [
  ['day', 86_400_000],
  ['hour', 3_600_000],
  ['minute', 60_000],
  ['second', 1_000],
  ['millisecond', 1],
].map(([unit, unitMs]) => ({
  unitMs: Number(unitMs),
  format: new Intl.NumberFormat('en', { style: 'unit', unit: String(unit), unitDisplay: 'narrow' }),
}));

/** Formats `ms` in the largest unit that fits. Values below 10 of that unit get `decimals` decimal places. */
export function formatDuration(ms: number, decimals = 1): string {
  const { unitMs, format } = UNITS.find((unit) => ms >= unit.unitMs) ?? UNITS.at(-1)!;
  return format.format(Number((ms / unitMs).toFixed(ms < unitMs * 10 ? decimals : 0)));
}

let clockOffsetMs = 0;

/** Task timestamps use the database clock, from which the browser's clock can differ by minutes. */
export function syncClock(iso: string): void {
  clockOffsetMs = Date.parse(iso) - Date.now();
}

export const getServerTime = (): number => Date.now() + clockOffsetMs;

export function formatRelativeTime(iso: string): string {
  const offsetMs = Date.parse(iso) - getServerTime();
  if (Math.abs(offsetMs) < 1_000) return 'just now';
  return offsetMs > 0 ? `in ${formatDuration(offsetMs, 0)}` : `${formatDuration(-offsetMs, 0)} ago`;
}
