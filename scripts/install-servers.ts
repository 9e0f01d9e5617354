// Usage: npm run servers [-- program...]. Installs the programs that the tests need, or the named programs.
import { installFromApt, installFromConda } from '../tools/servers/install.ts';
import { findProgram, PROGRAMS, TEST_PROGRAMS, type Program } from '../tools/servers/programs.ts';

const requested = process.argv.slice(2);
const unknownName = requested.find((name) => !Object.hasOwn(PROGRAMS, name));
if (unknownName) {
  console.error(`Unknown program "${unknownName}". Expected one of ${Object.keys(PROGRAMS).join(', ')}.`);
  process.exit(2);
}

const programs = requested.length > 0 ? (requested as Program[]) : TEST_PROGRAMS;
installFromApt(programs);
if (installFromConda(programs).length > 0) process.exitCode = 1;

for (const program of programs) {
  const { conda, envVariable } = PROGRAMS[program];
  const fix = `${conda ? 'Put micromamba, mamba or conda on PATH and run this again' : 'Install it'}, or set ${envVariable} to its path.`;
  console.log(`${program}: ${findProgram(program) ?? `missing. ${fix}`}`);
}
