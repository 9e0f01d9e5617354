import ms from 'ms';

type Cell = string | number | Date | null | undefined;

const MAX_CELL_LENGTH = 100;

/** Prevents a task's text from moving the cursor, changing colours or reversing the text direction in a terminal. */
function escapeControlCharacters(text: string): string {
  return text.replace(
    /[^\P{Cc}\n\t]|\p{Bidi_Control}/gu,
    (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );
}

export function printLine(text: string): void {
  process.stdout.write(`${escapeControlCharacters(text)}\n`);
}

/** Writes to standard error, so that standard output contains only the result and can be piped. */
export function printDiagnostic(text: string): void {
  process.stderr.write(`${escapeControlCharacters(text)}\n`);
}

export function formatTime(date: Date): string {
  return date.toISOString().replace(/\.\d+/, '');
}

export function formatDuration(milliseconds: number | null): string | null {
  return milliseconds === null ? null : ms(Math.round(milliseconds));
}

export function formatCount(count: number, noun: string): string {
  return `${count.toLocaleString('en-US')} ${noun}${count === 1 ? '' : 's'}`;
}

export function truncateCell(text: string | null): string | null {
  return text && text.length > MAX_CELL_LENGTH ? `${text.slice(0, MAX_CELL_LENGTH - 1).toWellFormed()}…` : text;
}

function formatCell(cell: Cell): string {
  return cell instanceof Date
    ? formatTime(cell)
    : escapeControlCharacters(String(cell ?? '-').replace(/\s*[\r\n\t]\s*/g, ' '));
}

export function alignColumns(rows: Cell[][]): string {
  const lines = rows.map((row) => row.map(formatCell));
  const widths = (lines[0] ?? []).map((_, column) =>
    lines.reduce((max, line) => Math.max(max, line[column]!.length), 0),
  );
  return lines
    .map((line) =>
      line
        .map((text, column) => text.padEnd(widths[column]!))
        .join('  ')
        .trimEnd(),
    )
    .join('\n');
}

/** `columns` maps each heading to a function that returns its cell. */
export function formatTable<T>(items: T[], columns: Record<string, (item: T) => Cell>, emptyText: string): string {
  if (items.length === 0) return emptyText;
  return alignColumns([
    Object.keys(columns),
    ...items.map((item) => Object.values(columns).map((getCell) => getCell(item))),
  ]);
}

/** Reports progress on standard error. It overwrites one line on a terminal, and otherwise appends lines. */
export async function withProgress<T>(verb: string, work: (update: (count: number) => void) => Promise<T>): Promise<T> {
  const { isTTY } = process.stderr;
  const intervalMs = isTTY ? 100 : 2_000;
  let lastReportedAt = performance.now();
  try {
    return await work((count) => {
      if (performance.now() - lastReportedAt < intervalMs) return;
      lastReportedAt = performance.now();
      const line = `${verb} ${formatCount(count, 'task')}…`;
      process.stderr.write(isTTY ? `\r${line}` : `${line}\n`);
    });
  } finally {
    if (isTTY) process.stderr.write('\r\x1b[K');
  }
}
