// Checks what callers send against a Standard Schema (https://standardschema.dev), which zod, valibot and others implement.
import { invalidArgument, RinglaneError } from '../base/errors.js';
import { BaseItems, type Iteration } from '../channel/item-reader.js';
import { isThenable } from '../loop/turnstile.js';

interface ReportedIssue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

type Verdict<Output> =
  { readonly value: Output; readonly issues?: undefined } | { readonly issues: readonly ReportedIssue[] };

/** The part of a Standard Schema that ringlane uses. */
export interface Schema<Input = unknown, Output = Input> {
  readonly '~standard': {
    readonly version: 1;
    readonly validate: (value: unknown) => Verdict<Output> | Promise<Verdict<Output>>;
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
  };
}

/**
 * One of the `details` of a call that its schema refused, which has as many as fit. It also has those of the library's
 * fields that are plain values.
 */
export interface SchemaIssue {
  message: string;
  path: (string | number)[];
}

/** A method's schemas. What it has none for is refused. */
export interface InputSchemas {
  readonly argument?: Schema;
  readonly items?: Schema;
}

/** They must fit in an error's `details`, in which a character may take two bytes. */
const MOST_ISSUE_CHARACTERS = 7000;
const MOST_FIELD_CHARACTERS = 300;
const MOST_NAMED = 3;

/** Some libraries' schemas are functions. */
function isSchema(value: unknown): value is Schema {
  const standard = (value as Partial<Schema> | undefined)?.['~standard'];
  return standard?.version === 1 && typeof standard.validate === 'function';
}

/** For one value of `methods`. */
export function schemasOf(method: string, value: unknown): InputSchemas | undefined {
  if (value === true) return undefined;
  if (isSchema(value)) return { argument: value, items: value };
  const entries = Object.entries(typeof value === 'object' && value ? value : {});
  if (entries.length === 1 && entries.every(([key, each]) => (key === 'argument' || key === 'items') && isSchema(each)))
    return Object.fromEntries(entries);
  throw invalidArgument(
    `methods.${method}`,
    value,
    'true, a Standard Schema, { argument: schema } or { items: schema }',
  );
}

function plain(value: unknown): string | number {
  return typeof value === 'number' ? value : String(value).slice(0, MOST_FIELD_CHARACTERS);
}

/** Libraries put functions and the whole input into theirs. */
function describeIssue(issue: ReportedIssue): SchemaIssue {
  const fields = Object.entries(issue).filter(([, value]) => ['string', 'number', 'boolean'].includes(typeof value));
  const keyOf = (step: unknown): unknown => (typeof step === 'object' && step ? (step as { key: unknown }).key : step);
  return {
    ...Object.fromEntries(fields.map(([key, value]) => [key, typeof value === 'string' ? plain(value) : value])),
    message: plain(issue.message) as string,
    path: Array.from(issue.path ?? [], (step) => plain(keyOf(step) ?? '')).slice(0, 16),
  };
}

function refusal(what: string, issues: readonly ReportedIssue[]): RinglaneError {
  const details: SchemaIssue[] = [];
  let characters = 0;
  for (const issue of issues) {
    const described = describeIssue(issue);
    characters += JSON.stringify(described).length;
    if (characters > MOST_ISSUE_CHARACTERS && details.length > 0) break;
    details.push(described);
  }
  const named = details
    .slice(0, MOST_NAMED)
    .map(({ path, message }) => `${path.length ? `${path.join('.')}: ` : ''}${message}`);
  if (issues.length > named.length) named.push(`and ${issues.length - named.length} more`);
  return new RinglaneError('ERR_INVALID_ARGUMENT', `${what} is not valid: ${named.join('; ')}`, { details });
}

/** Passes the schema's output to `use`: at once, unless the schema is asynchronous. */
export function validate<T>(schema: Schema, value: unknown, what: string, use: (output: unknown) => T): T | Promise<T> {
  const conclude = (verdict: Verdict<unknown>): T => {
    if (verdict.issues) throw refusal(what, verdict.issues);
    return use(verdict.value);
  };
  const verdict = schema['~standard'].validate(value);
  return isThenable(verdict) ? Promise.resolve(verdict).then(conclude) : conclude(verdict as Verdict<unknown>);
}

/** A schema's output for each item. The first that it refuses ends them. */
export class ValidItems extends BaseItems<unknown> {
  readonly #items: BaseItems<unknown>;
  readonly #check: (result: Iteration<unknown>) => Iteration<unknown> | Promise<Iteration<unknown>>;

  constructor(items: BaseItems<unknown>, schema: Schema, what: string) {
    super();
    this.#items = items;
    this.#check = (result) =>
      result.done ? result : validate(schema, result.value, what, (value) => ({ value, done: false }));
  }

  next(): Promise<Iteration<unknown>> {
    return this.#items
      .next()
      .then(this.#check)
      .catch((error: unknown) => this.#items.throw(error));
  }

  return(): Promise<Iteration<unknown>> {
    return this.#items.return();
  }
}
