import { Controller, Delete, Get, Param, Post, Res, UseFilters, UseGuards, type Type } from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import type { AdminSettings } from '../admin.options.js';
import type { EnqueueRequest, FailureQuery, PageQuery, SeriesQuery, TaskFilter, TaskQuery } from '../admin.types.js';
import { redactTask } from '../redact.js';
import { TaskAdminService, type AuditOptions } from '../task-admin.service.js';
import {
  EnqueueDto,
  FailureQueryDto,
  PageQueryDto,
  ScheduleNameDto,
  SeriesQueryDto,
  TaskFilterDto,
  TaskQueryDto,
  TypeDto,
} from './admin.dto.js';
import { Audit, Input } from './input.decorator.js';
import { Summary, Tag } from './openapi.js';
import { QueueErrorFilter } from './queue-error.filter.js';
import { WriteGuard } from './write.guard.js';

/** Implements `AdminRoutes`. Each registration needs its own class, because `path` and `guards` are class metadata. */
export function createAdminController(settings: AdminSettings): Type {
  @Controller(settings.path)
  @UseGuards(...settings.guards, new WriteGuard(settings))
  @UseFilters(QueueErrorFilter)
  @Tag('Task queue')
  class TaskAdminController {
    constructor(
      private readonly admin: TaskAdminService,
      private readonly host: HttpAdapterHost,
    ) {}

    @Get('info')
    @Summary('Whether writes are allowed, the store and its clock')
    async info(@Res() response: unknown): Promise<void> {
      this.sendJson(response, { ...(await this.admin.info()), readOnly: settings.readOnly });
    }

    @Get('stats')
    @Summary('Counts, throughput and durations for each type')
    async stats(@Res() response: unknown): Promise<void> {
      this.sendJson(response, await this.admin.stats());
    }

    @Get('series')
    @Summary('Throughput, failures and backlog over time')
    async series(@Input('query', SeriesQueryDto) query: SeriesQuery, @Res() response: unknown): Promise<void> {
      this.sendJson(response, await this.admin.series(query));
    }

    @Get('failures')
    @Summary('Failures, grouped by error')
    async failures(@Input('query', FailureQueryDto) query: FailureQuery, @Res() response: unknown): Promise<void> {
      this.sendJson(response, await this.admin.failures(query));
    }

    @Get('workers')
    @Summary('List the workers')
    async workers(@Res() response: unknown): Promise<void> {
      this.sendJson(response, { workers: await this.admin.workers() });
    }

    @Get('schedules')
    @Summary('List the schedules')
    async schedules(@Input('query', PageQueryDto) query: PageQuery, @Res() response: unknown): Promise<void> {
      this.sendJson(response, await this.admin.schedules(query));
    }

    @Post('schedules/pause')
    @Summary('Pause a schedule')
    async pauseSchedule(
      @Input('body', ScheduleNameDto) body: { name: string },
      @Audit() audit: AuditOptions,
      @Res() response: unknown,
    ): Promise<void> {
      this.sendJson(response, await this.admin.pauseSchedule(body.name, audit));
    }

    @Post('schedules/resume')
    @Summary('Resume a schedule')
    async resumeSchedule(
      @Input('body', ScheduleNameDto) body: { name: string },
      @Audit() audit: AuditOptions,
      @Res() response: unknown,
    ): Promise<void> {
      this.sendJson(response, await this.admin.resumeSchedule(body.name, audit));
    }

    @Post('schedules/run')
    @Summary('Run a schedule once, now')
    async runSchedule(
      @Input('body', ScheduleNameDto) body: { name: string },
      @Audit() audit: AuditOptions,
      @Res() response: unknown,
    ): Promise<void> {
      this.sendJson(response, await this.admin.runSchedule(body.name, audit));
    }

    @Post('types/pause')
    @Summary('Pause a type on all instances')
    async pause(
      @Input('body', TypeDto) body: { type: string },
      @Audit() audit: AuditOptions,
      @Res() response: unknown,
    ): Promise<void> {
      this.sendJson(response, await this.admin.pause(body.type, audit));
    }

    @Post('types/resume')
    @Summary('Resume a type')
    async resume(
      @Input('body', TypeDto) body: { type: string },
      @Audit() audit: AuditOptions,
      @Res() response: unknown,
    ): Promise<void> {
      this.sendJson(response, await this.admin.resume(body.type, audit));
    }

    @Post('retry')
    @Summary('Retry the tasks that match')
    async retryMany(
      @Input('body', TaskFilterDto) filter: TaskFilter,
      @Audit() audit: AuditOptions,
      @Res() response: unknown,
    ): Promise<void> {
      this.sendJson(response, await this.admin.retryMany(filter, audit));
    }

    @Post('cancel')
    @Summary('Cancel the tasks that match')
    async cancelMany(
      @Input('body', TaskFilterDto) filter: TaskFilter,
      @Audit() audit: AuditOptions,
      @Res() response: unknown,
    ): Promise<void> {
      this.sendJson(response, await this.admin.cancelMany(filter, audit));
    }

    @Post('run')
    @Summary('Make the tasks that match due now')
    async runNowMany(
      @Input('body', TaskFilterDto) filter: TaskFilter,
      @Audit() audit: AuditOptions,
      @Res() response: unknown,
    ): Promise<void> {
      this.sendJson(response, await this.admin.runNowMany(filter, audit));
    }

    @Post('delete')
    @Summary('Delete the finished tasks that match')
    async deleteMany(
      @Input('body', TaskFilterDto) filter: TaskFilter,
      @Audit() audit: AuditOptions,
      @Res() response: unknown,
    ): Promise<void> {
      this.sendJson(response, await this.admin.deleteMany(filter, audit));
    }

    @Get()
    @Summary('List tasks')
    async list(@Input('query', TaskQueryDto) query: TaskQuery, @Res() response: unknown): Promise<void> {
      this.sendJson(response, await this.admin.list(query));
    }

    @Post()
    @Summary('Enqueue a task', 201)
    async enqueue(
      @Input('body', EnqueueDto) task: EnqueueRequest,
      @Audit() audit: AuditOptions,
      @Res() response: unknown,
    ): Promise<void> {
      this.sendJson(response, await this.admin.enqueue(task, audit), 201);
    }

    // The routes with an id are declared last, because Express uses the first route that matches.

    @Get(':id')
    @Summary('One task, with its attempts and why it waits')
    async get(@Param('id') id: string, @Res() response: unknown): Promise<void> {
      this.sendJson(response, redactTask(await this.admin.get(id), settings.redact));
    }

    @Post(':id/retry')
    @Summary('Retry a task in ERROR or CANCELLED')
    async retry(@Param('id') id: string, @Audit() audit: AuditOptions, @Res() response: unknown): Promise<void> {
      await this.admin.retry(id, audit);
      await this.get(id, response);
    }

    @Post(':id/cancel')
    @Summary('Cancel an unfinished task')
    async cancel(@Param('id') id: string, @Audit() audit: AuditOptions, @Res() response: unknown): Promise<void> {
      await this.admin.cancel(id, audit);
      await this.get(id, response);
    }

    @Post(':id/run')
    @Summary('Make a PENDING task due now')
    async runNow(@Param('id') id: string, @Audit() audit: AuditOptions, @Res() response: unknown): Promise<void> {
      await this.admin.runNow(id, audit);
      await this.get(id, response);
    }

    @Delete(':id')
    @Summary('Delete a finished task')
    async delete(@Param('id') id: string, @Audit() audit: AuditOptions, @Res() response: unknown): Promise<void> {
      await this.admin.delete(id, audit);
      this.sendJson(response, { id });
    }

    /** Writes the response directly, so that the app's interceptors cannot change the JSON that the dashboard reads. */
    private sendJson(response: unknown, body: object, status = 200): void {
      this.host.httpAdapter.setHeader(response, 'Cache-Control', 'no-store');
      this.host.httpAdapter.reply(response, body, status);
    }
  }
  return TaskAdminController;
}
