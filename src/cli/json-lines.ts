import type { Readable } from 'node:stream';
import { InvalidInputError } from '../core/errors.js';
import { LIMITS } from '../core/limits.js';

export interface JsonLine {
  number: number;
  bytes: number;
  value: unknown;
}

/** Large enough for a payload of the maximum size in which every character is escaped. */
const MAX_LINE_BYTES = 8 * LIMITS.jsonBytes;

const MULTILINE_JSON_PROBLEM = `begins multi-line JSON. Put each task on one line, as "jq -c '.[]'" does for an array.`;

const utf8 = new TextDecoder('utf-8', { fatal: true });

/** Parses JSON, and rejects an integer that JavaScript would round, such as a 64-bit id. */
export function parseJson(text: string, field: string): unknown {
  const rejectUnsafeInteger = (key: string, value: unknown): unknown => {
    if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
    throw new InvalidInputError(
      field,
      `has a number${key && ` in "${key}"`} that is too large to represent exactly. Pass it as a string.`,
    );
  };
  try {
    return JSON.parse(text, /\d{16}/.test(text) ? rejectUnsafeInteger : undefined);
  } catch (error) {
    if (error instanceof InvalidInputError) throw error;
    throw new InvalidInputError(field, `is not valid JSON: ${(error as Error).message}.`);
  }
}

/** Yields the parsed value of each non-blank line. */
export async function* readJsonLines(input: Readable): AsyncGenerator<JsonLine> {
  let number = 0;
  for await (const lines of splitLines(input)) {
    for (const line of lines) {
      const field = `line ${++number}`;
      const text = decodeLine(line, field).trim();
      if (text === '[' || text === '{') throw new InvalidInputError(field, MULTILINE_JSON_PROBLEM);
      if (text) yield { number, bytes: line.length, value: parseJson(text, field) };
    }
  }
}

/**
 * Splits the input as Latin-1, one character for each byte, so that invalid UTF-8 can be reported with its line number.
 */
async function* splitLines(input: Readable): AsyncGenerator<string[]> {
  let partialLine = '';
  let endedWithCr = false;
  for await (const chunk of input.setEncoding('latin1') as AsyncIterable<string>) {
    // A CRLF can span two chunks.
    const lines = chunk.slice(endedWithCr && chunk.startsWith('\n') ? 1 : 0).split(/\r\n|\n|\r/);
    endedWithCr = chunk.endsWith('\r');
    lines[0] = partialLine + lines[0];
    partialLine = lines.pop()!;
    yield lines;
    if (partialLine.length > MAX_LINE_BYTES) break;
  }
  yield [partialLine];
}

function decodeLine(line: string, field: string): string {
  if (line.length > MAX_LINE_BYTES)
    throw new InvalidInputError(field, `is longer than ${MAX_LINE_BYTES} bytes. Put one task on each line.`);
  try {
    return utf8.decode(Buffer.from(line, 'latin1'));
  } catch {
    throw new InvalidInputError(field, 'is not UTF-8. Save the file as UTF-8.');
  }
}
