import { Readable } from 'node:stream';
import { expect, it } from '@jest/globals';
import { readJsonLines } from '../../src/cli/json-lines.ts';

async function readLines(content: string | Buffer, chunkSize = 65_536) {
  const bytes = Buffer.from(content);
  const chunks = Array.from({ length: Math.ceil(bytes.length / chunkSize) }, (_, n) =>
    bytes.subarray(n * chunkSize, (n + 1) * chunkSize),
  );
  const lines: unknown[] = [];
  for await (const { number, value } of readJsonLines(Readable.from(chunks, { objectMode: false })))
    lines.push([number, value]);
  return lines;
}

it.each(['\n', '\r\n', '\r'])('reads lines that end in %j, wherever the chunks end', async (lineEnding) => {
  const text = ['\uFEFF"é한🙂\u2028"', '', ' \t', '  {"n": 9007199254740991} '].join(lineEnding);
  for (const content of [text, text + lineEnding]) {
    for (const chunkSize of [1, 2, 3, 100]) {
      expect(await readLines(content, chunkSize)).toEqual([
        [1, 'é한🙂\u2028'],
        [4, { n: 9007199254740991 }],
      ]);
    }
  }
});

it.each([
  ['Latin-1', Buffer.from('1\n"é"', 'latin1'), 'line 2 is not UTF-8'],
  ['UTF-16', Buffer.from('\uFEFF1', 'utf16le'), 'line 1 is not UTF-8'],
  ['a number that would be rounded', '{"id":9007199254740993}', 'line 1 has a number in "id" that is too large'],
  ['multi-line JSON', '{\n"a": 1\n}', 'line 1 begins multi-line JSON'],
  ['a line over the length limit', `1\n${'1'.repeat(9_000_000)}`, 'line 2 is longer than'],
])('rejects %s', async (_, content, message) => {
  await expect(readLines(content)).rejects.toThrow(message);
});
