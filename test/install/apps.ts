import { cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { findProjectRoot } from '../../tools/servers/programs.ts';

const { peerDependencies } = JSON.parse(readFileSync(join(findProjectRoot(), 'package.json'), 'utf8'));

export interface App {
  name: string;
  nest: 11 | 12;
  jest: 29 | 30;
  type: 'module' | 'commonjs';
  store: 'postgres' | 'mongo';
  /** The major version of the MongoDB driver. Every other peer has its oldest major on Nest 11 and its newest on Nest 12. */
  mongodb?: 6 | 7 | 8;
  source: 'tarball' | 'git';
  /** `lowest` installs exactly the lower bound that the peer range gives for the major version. */
  peers: 'lowest' | 'newest';
}

const NEST_12 = { nest: 12, jest: 30, type: 'module', source: 'tarball', peers: 'lowest' } as const;
const NEST_11 = { ...NEST_12, nest: 11, type: 'commonjs' } as const;

export const APPS: App[] = [
  { ...NEST_12, name: 'Nest 12, ESM', store: 'postgres', source: 'git', peers: 'newest' },
  { ...NEST_12, name: 'Nest 12, CJS', store: 'postgres', type: 'commonjs' },
  { ...NEST_11, name: 'Nest 11, TypeORM 0.3', store: 'postgres', jest: 29 },
  { ...NEST_12, name: 'Nest 12, mongodb 8', store: 'mongo', mongodb: 8 },
  { ...NEST_12, name: 'Nest 12, mongodb 7', store: 'mongo', mongodb: 7 },
  { ...NEST_11, name: 'Nest 11, mongodb 6', store: 'mongo', mongodb: 6 },
];

/** Writes an app that has the compiler options of `nest new` and installs this package from `packageSpec`. */
export function writeApp(directory: string, app: App, packageSpec: string): void {
  const sourceDirectory = join(directory, 'src');
  mkdirSync(directory);
  cpSync(join(findProjectRoot(), 'test/install/app'), sourceDirectory, { recursive: true });
  if (app.store === 'mongo') cpSync(join(sourceDirectory, 'mongo.ts'), join(sourceDirectory, 'shop.ts'));
  if (app.store === 'mongo') rmSync(join(sourceDirectory, 'postgres.ts'));
  rmSync(join(sourceDirectory, 'mongo.ts'));

  const isEsm = app.type === 'module';
  const files = {
    'package.json': {
      private: true,
      type: app.type,
      dependencies: { ...listDependencies(app), 'nestjs-task-queue': packageSpec },
      jest: {
        rootDir: 'src',
        extensionsToTreatAsEsm: isEsm ? ['.ts'] : [],
        transform: { '\\.ts$': ['ts-jest', { useESM: isEsm }] },
        moduleNameMapper: { '^\\./(job|shop|postgres)\\.js$': './$1' },
      },
    },
    'tsconfig.json': {
      compilerOptions: {
        // Early Nest 11 apps use a module resolution that ignores "exports".
        module: app.nest === 11 ? 'commonjs' : 'nodenext',
        target: 'ES2023',
        types: ['node'],
        strict: true,
        isolatedModules: true,
        esModuleInterop: true,
        experimentalDecorators: true,
        emitDecoratorMetadata: true,
        skipLibCheck: true,
        rootDir: 'src',
        outDir: 'dist',
      },
    },
  };
  for (const [name, json] of Object.entries(files)) writeFileSync(join(directory, name), JSON.stringify(json, null, 2));
}

function listDependencies(app: App): Record<string, string> {
  const getPeerVersion = (name: string): string => {
    const ranges: string[] = peerDependencies[name].split(' || ');
    const range =
      name === 'mongodb'
        ? ranges.find((candidate) => candidate.startsWith(`^${app.mongodb}.`))!
        : ranges.at(app.nest === 11 ? 0 : -1)!;
    return app.peers === 'lowest' ? range.slice(1) : range;
  };
  const common = ['@nestjs/common', '@nestjs/core', '@nestjs/schedule', 'reflect-metadata', 'rxjs'];
  const names = [...common, 'class-validator', 'class-transformer'];
  names.push(...(app.store === 'mongo' ? ['mongodb'] : ['typeorm', 'pg']));
  return {
    ...Object.fromEntries(names.map((name) => [name, getPeerVersion(name)])),
    ...(app.store === 'postgres' && { '@nestjs/typeorm': `^${app.nest}` }),
    '@nestjs/platform-express': getPeerVersion('@nestjs/core'),
    '@nestjs/terminus': `^${app.nest}`,
    '@types/node': '^26',
    jest: `^${app.jest}`,
    'ts-jest': '^29',
    typescript: app.nest === 11 ? '~5.7' : '~6.0',
  };
}
