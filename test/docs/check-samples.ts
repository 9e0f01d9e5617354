// Usage: node test/docs/check-samples.ts <JSON array of file lists>. Prints a JSON array with the errors of each list.
// Each list is one program. This is faster than running tsc for each, because the programs share the parsed files, and
// src/ is read for its types but not checked again.
import { findPackageJSON } from 'node:module';
import { dirname, join } from 'node:path';
import ts from 'typescript';
import { findProjectRoot } from '../../tools/servers/programs.ts';

const projectRoot = findProjectRoot();
const { config } = ts.readConfigFile(join(projectRoot, 'tsconfig.json'), (path) => ts.sys.readFile(path));
const options = { ...ts.parseJsonConfigFileContent(config, ts.sys, projectRoot).options, declaration: false };

// An app that uses Mongoose has one copy of mongodb, the one that Mongoose installs. This checkout also has a newer one.
const mongodbDirectory = dirname(findPackageJSON('mongodb', import.meta.resolve('mongoose'))!);
options.paths = { ...options.paths, mongodb: [join(mongodbDirectory, 'mongodb.d.ts')] };

const baseHost = ts.createCompilerHost(options);
const sourceFiles = new Map<string, ts.SourceFile | undefined>();
const host: ts.CompilerHost = {
  ...baseHost,
  getSourceFile: (path, ...args) => sourceFiles.getOrInsertComputed(path, () => baseHost.getSourceFile(path, ...args)),
};

function checkFiles(paths: string[]): string {
  const program = ts.createProgram(paths, options, host);
  const diagnostics = paths.flatMap((path) => ts.getPreEmitDiagnostics(program, program.getSourceFile(path)));
  return ts.formatDiagnostics(diagnostics, host);
}

const fileLists: string[][] = JSON.parse(process.argv[2]!);
console.log(JSON.stringify(fileLists.map(checkFiles)));
