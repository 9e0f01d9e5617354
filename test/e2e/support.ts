import { afterEach } from '@jest/globals';
import { type INestApplicationContext, Module, type ModuleMetadata } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { TypeOrmModule } from '@nestjs/typeorm';
import { TaskRequestService } from 'nestjs-task-queue';

export function createModule(metadata: ModuleMetadata) {
  @Module(metadata)
  class TestModule {}
  return TestModule;
}

export function createDatabaseModule(url: string, options: object = {}) {
  return TypeOrmModule.forRoot({ type: 'postgres', url, retryAttempts: 0, ...options });
}

/** Returns a function that starts an app with exactly the given module metadata. The app is closed after the test. */
export function useApps() {
  const apps: INestApplicationContext[] = [];
  afterEach(() => Promise.allSettled(apps.splice(0).map((app) => app.close())));

  return async (metadata: ModuleMetadata) => {
    const nest = await NestFactory.create(createModule(metadata), { logger: false, abortOnError: false });
    apps.push(nest);
    await nest.init();
    const tasks = nest.get(TaskRequestService);
    const runTask = async (type: string, payload?: unknown) => tasks.waitFor((await tasks.enqueue(type, payload)).id);
    return { nest, tasks, runTask };
  };
}
