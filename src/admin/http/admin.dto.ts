import { parseUnknown, parseType, parseTrimmedName } from '../../core/validation/parsers.js';
import type { EnqueueRequest, FailureQuery, PageQuery, SeriesQuery, TaskFilter, TaskQuery } from '../admin.types.js';
import { SERIES_FIELDS } from '../../stats/series.js';
import { FILTER_FIELDS } from '../task-filter.js';
import { PAGE_FIELDS } from '../task-pagination.js';
import { Field } from './input.decorator.js';
import type { FieldSchema } from './openapi.js';

const stringSchema = (description: string): FieldSchema => ({ type: 'string', description });
const integerSchema = (description: string): FieldSchema => ({ type: 'integer', description });
const objectSchema = (description: string): FieldSchema => ({ type: 'object', description });

const TaskTypeField = (options?: { required: true }) => Field(parseType, stringSchema('The task type.'), options);
const LimitField = () => Field(PAGE_FIELDS.limit, integerSchema('1 to 1,000; 50 by default.'));
const CursorField = () => Field(PAGE_FIELDS.cursor, stringSchema('The cursor of the previous page.'));

export class FailureQueryDto implements FailureQuery {
  @TaskTypeField() type?: string;
  @Field(FILTER_FIELDS.from, stringSchema('Finished, or else created, at or after this time. With an offset.'))
  from?: string;
  @Field(FILTER_FIELDS.to, stringSchema('Finished, or else created, before this time. With an offset.')) to?: string;
}

export class TaskFilterDto extends FailureQueryDto implements TaskFilter {
  @Field(FILTER_FIELDS.status, stringSchema('PENDING, PROCESSING, COMPLETED, ERROR or CANCELLED, comma-separated.'))
  status?: string;
  @Field(FILTER_FIELDS.ids, stringSchema('Up to 1,000 task ids, comma-separated.')) ids?: string;
  @Field(FILTER_FIELDS.refId, stringSchema('The id of the business row.')) refId?: string;
  @Field(FILTER_FIELDS.refTable, stringSchema('The table of the business row. Needs refId.')) refTable?: string;
  @Field(FILTER_FIELDS.group, stringSchema('The group.')) group?: string;
  @Field(FILTER_FIELDS.error, stringSchema('A case-insensitive substring of the last error.')) error?: string;
  @Field(FILTER_FIELDS.fingerprint, stringSchema('The fingerprint of a failure group.')) fingerprint?: string;
}

export class TaskQueryDto extends TaskFilterDto implements TaskQuery {
  @LimitField() limit?: number;
  @CursorField() cursor?: string;
}

export class PageQueryDto implements PageQuery {
  @LimitField() limit?: number;
  @CursorField() cursor?: string;
}

export class SeriesQueryDto implements SeriesQuery {
  @Field(SERIES_FIELDS.window, stringSchema('From "1m" to "24h"; "15m" by default.')) window?: string;
  @TaskTypeField() type?: string;
}

export class TypeDto {
  @TaskTypeField({ required: true }) type!: string;
}

export class ScheduleNameDto {
  @Field(parseTrimmedName, stringSchema('The name. A handler\'s schedule is "@" and its type.'), { required: true })
  name!: string;
}

/** `TaskRequestService` validates the options, so they are only declared here. */
export class EnqueueDto extends TypeDto implements EnqueueRequest {
  @Field(parseUnknown, { description: 'Any JSON.' }) payload?: unknown;
  @Field(parseUnknown, stringSchema('A time with an offset.')) runAt?: string;
  @Field(parseUnknown, stringSchema('A duration such as "30s".')) delay?: string;
  @Field(parseUnknown, integerSchema('Higher first; 0 by default.')) priority?: number;
  @Field(parseUnknown, integerSchema("Overrides the handler's.")) retries?: number;
  @Field(parseUnknown, objectSchema('{ table, id } of the business row.')) ref?: EnqueueRequest['ref'];
  @Field(parseUnknown, stringSchema('The tenant or entity, for ordering and limits.')) group?: string;
  @Field(parseUnknown, stringSchema('A duplicate returns the existing task.')) uniqueKey?: string;
  @Field(parseUnknown, stringSchema('How long the key is retained after the task finished.')) uniqueFor?: string;
  @Field(parseUnknown, objectSchema('{ key, wait, maxWait }')) debounce?: EnqueueRequest['debounce'];
  @Field(parseUnknown, {
    type: 'array',
    items: { type: 'string' },
    description: 'Ids of tasks that must finish first.',
  })
  after?: string[];
  @Field(parseUnknown, stringSchema('"cancel" (the default) or "run".')) onDependencyFailure?: 'cancel' | 'run';
}
