import { Inject, Injectable } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { SchedulerRegistry } from '@nestjs/schedule';
import { CronJob } from 'cron';
import type { TickScheduler } from '../execution/task-execution.service.js';

const CRON_JOB_NAME = 'task-queue';

/**
 * Runs the tick as a cron job in the app's `SchedulerRegistry`, or in a private one if the app has none.
 * ScheduleModule is not imported, because a second `forRoot()` would make the app's own cron jobs fire twice.
 */
@Injectable()
export class CronTickScheduler implements TickScheduler {
  constructor(@Inject(ModuleRef) private readonly moduleRef: ModuleRef) {}

  start(cronTime: string, onTick: () => void): () => void {
    const registry = this.findRegistry();
    const job = CronJob.from({ cronTime, onTick });
    // If a second begins while cron computes its timeout, the result is negative, and cron warns or skips that tick.
    const getTimeout = job.cronTime.getTimeout.bind(job.cronTime);
    job.cronTime.getTimeout = () => Math.max(1, getTimeout());
    // The cast is needed because the app's @nestjs/schedule may use another copy of cron.
    registry.addCronJob(CRON_JOB_NAME, job as unknown as Parameters<SchedulerRegistry['addCronJob']>[1]);
    job.start();
    return () => {
      if (registry.doesExist('cron', CRON_JOB_NAME)) registry.deleteCronJob(CRON_JOB_NAME);
    };
  }

  private findRegistry(): SchedulerRegistry {
    try {
      return this.moduleRef.get(SchedulerRegistry, { strict: false });
    } catch {
      return new SchedulerRegistry();
    }
  }
}
