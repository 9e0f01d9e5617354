// Prints the type errors of each directory's uses.ts as JSON. The programs share their parsed files, and only uses.ts
// is checked, because `npm run typecheck` checks the sources that it imports.
import { join } from 'node:path';
import ts from 'typescript';

const root = join(import.meta.dirname, '../../..');
const { config } = ts.readConfigFile(join(root, 'tsconfig.json'), (path) => ts.sys.readFile(path));
const { options } = ts.parseJsonConfigFileContent(config, ts.sys, root);
const host = ts.createCompilerHost(options);
const parseFile = host.getSourceFile.bind(host);
const sourceFiles = new Map();
host.getSourceFile = (path, ...rest) => sourceFiles.getOrInsertComputed(path, () => parseFile(path, ...rest));
host.jsDocParsingMode = ts.JSDocParsingMode.ParseForTypeErrors;

function checkDirectory(name) {
  const path = join(import.meta.dirname, name, 'uses.ts');
  const program = ts.createProgram([path], options, host);
  const file = program.getSourceFile(path);
  return ts.formatDiagnostics(
    [...program.getSyntacticDiagnostics(file), ...program.getSemanticDiagnostics(file)],
    host,
  );
}

console.log(JSON.stringify(Object.fromEntries(process.argv.slice(2).map((name) => [name, checkDirectory(name)]))));
