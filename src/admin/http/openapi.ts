import { applyDecorators, SetMetadata } from '@nestjs/common';

// These decorators write the metadata that @nestjs/swagger reads, so that the package need not depend on it.

export interface FieldSchema {
  description: string;
  type?: 'string' | 'integer' | 'object' | 'array';
  items?: { type: 'string' };
}

export interface DocumentedField {
  name: string;
  required: boolean;
  schema: FieldSchema;
}

export const Tag = (name: string): ClassDecorator => SetMetadata('swagger/apiUseTags', [name]);

export function Summary(summary: string, status = 200): MethodDecorator {
  const errorResponse = { description: 'Error. The body has statusCode, code, message and, for bad input, field.' };
  return applyDecorators(
    SetMetadata('swagger/apiOperation', { summary }),
    SetMetadata('swagger/apiResponse', { [status]: { description: 'Success.' }, '4XX': errorResponse }),
  );
}

export function documentInput(handler: object, location: 'query' | 'body', fields: DocumentedField[]): void {
  const required = fields.filter((field) => field.required).map(({ name }) => name);
  const properties = Object.fromEntries(fields.map(({ name, schema }) => [name, schema]));
  const schema = { type: 'object', properties, additionalProperties: false, ...(required.length > 0 && { required }) };
  const parameters =
    location === 'body'
      ? [{ in: location, required: true, type: String, schema }]
      : fields.map((field) => ({ ...field, in: location, description: field.schema.description }));
  Reflect.defineMetadata('swagger/apiParameters', parameters, handler);
}
