import type { ModulesContainer } from '@nestjs/core';
import type { DataSource } from '../core/driver-types.js';
import { createInvalidInputError } from '../core/validation/parsers.js';
import { discoverHandlers } from './handler-discovery.js';
import type { QueueDependencies } from './create-queue.js';
import { createTypeOrmStore } from '../adapters/typeorm/index.js';
import { createConfigurationError } from './task-queue.options.js';

export const OPTIONS = Symbol('TaskQueueOptions');

/** Wraps the options of `forRoot`. Each call provides a distinct object, so that a second call can be detected. */
export interface Configuration {
  options: unknown;
}

/** Finds the options, the handlers and the DataSource among a Nest app's providers. */
export function createNestDependencies(modules: ModulesContainer): QueueDependencies {
  const findInstances = (matches: (token: unknown) => boolean): unknown[] =>
    [...modules.values()].flatMap((module) =>
      [...module.providers].filter(([token]) => matches(token)).map(([, provider]) => provider.instance as unknown),
    );

  const findDataSource = (option: unknown = 'default'): DataSource => {
    if (typeof option !== 'string') {
      if (isDataSource(option)) return option;
      const { message } = createInvalidInputError('dataSource', 'a TypeORM DataSource or its name', option);
      throw createConfigurationError(message);
    }
    // These are the tokens of @nestjs/typeorm. That package is not imported, so that a MongoDB app does not need it.
    const dataSource = findInstances((token) =>
      option === 'default'
        ? typeof token === 'function' && token.name === 'DataSource'
        : token === `${option}DataSource`,
    ).find(isDataSource);
    if (dataSource) return dataSource;
    throw createConfigurationError(
      `the app has no TypeORM DataSource named "${option}". Import TypeOrmModule.forRoot(), or set the dataSource or store option. The queue can be used from onModuleInit on.`,
    );
  };

  return {
    getOptions() {
      const configurations = findInstances((token) => token === OPTIONS) as Array<Configuration | null | undefined>;
      if (configurations.length > 1) {
        throw createConfigurationError(
          'forRoot or forRootAsync was called more than once. Call it once, and import the bare module elsewhere.',
        );
      }
      if (configurations.length === 0) return {};
      if (configurations[0] && 'options' in configurations[0]) return configurations[0].options;
      throw createConfigurationError(
        'the queue was used before its options were ready. Use it from onModuleInit on, not in a constructor or a factory.',
      );
    },
    discoverHandlers: () => discoverHandlers(modules),
    getDefaultStore:
      ({ dataSource }) =>
      (settings) =>
        createTypeOrmStore(findDataSource(dataSource), settings),
  };
}

function isDataSource(value: unknown): value is DataSource {
  return (value as Record<string, unknown> | null | undefined)?.['@instanceof'] === Symbol.for('DataSource');
}
