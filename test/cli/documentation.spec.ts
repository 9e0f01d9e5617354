import { expect, it } from '@jest/globals';
import { readCodeBlocks } from '../docs/pages.ts';
import { describeWith, usePostgres } from '../support/index.ts';
import { runCli } from './run-cli.ts';

describeWith('postgres', 'docs/cli.md', () => {
  const database = usePostgres();

  it('has sample commands and a sample file that succeed', async () => {
    const env = { DATABASE_URL: database.url };
    const lines = readCodeBlocks('docs/cli.md', 'sh')[0]!.code.trim().split('\n');
    for (const line of lines) {
      const args = line.match(/'[^']*'|"[^"]*"|\S+/g)!.map((word) => word.replace(/^(['"])(.*)\1$/, '$2'));
      expect([line, await runCli(args.slice(2), { env })]).toMatchObject([line, { code: 0, stderr: '' }]);
    }
    await runCli(['enqueue'], { env, input: readCodeBlocks('docs/cli.md', 'jsonl')[0]!.code });
    expect((await runCli(['list', '--ref', 'order:1042', '--json'], { env })).json.tasks).toHaveLength(2);
  });
});
