// Programs repeat their collectives. On one host each is a single schedule, whose steps depend only on the shape of its
// arguments. So a group keeps the latest 32 of each collective as plans, which are schedules without their buffers. A
// call that fits one, while no other is under way, needs no other check and no program. It is one call into the addon,
// which checks the buffers and waits for the other ranks (native/collective/patience.h).
//
// Every rank compiles this path, and with more ranks than cores, runs it just after a switch of processes has emptied
// the branch predictor. So it is kept short.
import { addon, type Handle } from '../../addon/addon.js';
import { takeBreath } from '../../loop/pump.js';
import { RESOLVED } from '../../loop/timers.js';
import { Attempt } from '../../protocol/board-layout.js';
import type { NumericArray } from '../collective/elements.js';
import { overlap } from '../collective/overlap.js';
import { type Program, UNEXPECTED } from '../collective/program.js';
import type { Recipe } from '../collective/recipe.js';
import { Schedule } from '../collective/schedule.js';
import type { CollectiveCall } from '../collective/sequencer.js';
import type { Board } from './board.js';
import type { Communicator } from './communicator.js';
import { type CollectiveOptions, checkDeadline, runWithDeadline } from './limits.js';

/** The options of any collective. */
interface AnyOptions extends CollectiveOptions {
  readonly into?: unknown;
  readonly root?: unknown;
  readonly algorithm?: unknown;
  readonly exclusive?: unknown;
  readonly counts?: unknown;
}

interface Plan extends Recipe, Pick<AnyOptions, 'root' | 'algorithm' | 'exclusive'> {
  readonly handle: Handle;
  readonly signature: string;
  readonly op: unknown;
  /** Whether its call had an option that the steps depend on, `into` among that, and the data as its `into`. */
  readonly hasTerms: boolean;
  readonly hasInto: boolean;
  readonly inPlace: boolean;
  /** The `typeof` of its data, and the `sizeOf` that and of `into`. These pass over most plans that do not fit. */
  readonly kind: string;
  readonly size: number | undefined;
  readonly intoSize: number | undefined;
  /** Its board's id if it is short enough to run on this thread, and else 0. */
  readonly attendedAt: number;
}

const MOST_PLANS = 32;
/** A longer schedule takes far longer to run than to make. */
const MOST_STEPS = 512;

/** Goes on with a program that has yielded `step`. */
function* carryOn<T>(program: Program<T>, step: ReturnType<Program<T>['next']>): Program<T> {
  for (let next = step; ; next = program.next(yield next.value)) if (next.done) return next.value;
}

function* conclude(plan: Plan, parts: ArrayBufferView[], output: unknown): Program<unknown> {
  if ((yield new Schedule()) !== UNEXPECTED || !plan.restart) return resultOf(plan, output);
  const program = plan.restart(parts, plan.hasInto ? output : undefined);
  // Its first schedule is the one that has just been given up.
  program.next();
  return yield* carryOn(program, program.next(UNEXPECTED));
}

function resultOf({ receives, scalar, maker }: Plan, output: unknown): unknown {
  if (!receives) return undefined;
  return scalar ? scalar[0] : maker ? maker.result(output) : output;
}

/** The plans of one kind of collective in one group. */
export class Plans {
  private readonly plans: Plan[] = [];
  private added = 0;

  /** `known` are the options that it has. */
  constructor(
    private readonly communicator: Communicator,
    readonly known: readonly string[],
  ) {}

  /** Returns undefined, having done nothing, unless the call can run now and fits a plan. It refuses no argument. */
  repeat(data: unknown, op: unknown, terms: AnyOptions | undefined): Promise<unknown> | undefined {
    const { communicator, plans } = this;
    if (!communicator.mayRepeat || (terms !== undefined && !this.isPlain(terms))) return undefined;
    const size = typeof data === 'object' ? sizeOf(data) : undefined;
    for (let i = 0; i < plans.length; i++) {
      const plan = plans[i];
      if (plan.op !== op || (terms === undefined ? plan.hasTerms : !hasSameTerms(plan, data, terms))) continue;
      let input = data;
      let output = terms?.into;
      if (plan.scalar) {
        // A bigint may be too large.
        if (typeof data !== plan.kind || !store(plan.scalar, data)) continue;
        input = output = plan.scalar;
      } else if (plan.inputs > 0 && (size !== plan.size || Array.isArray(data) !== plan.dealt)) {
        continue;
      } else if (plan.maker) {
        output = plan.maker.make(data);
      }
      const attempt = communicator.engine.repeat(plan.attendedAt, plan.handle, input, output);
      if (attempt === Attempt.Unfit) continue;
      if (attempt !== Attempt.Done && attempt !== Attempt.Breathless)
        return this.leave(plan, attempt, input, output, terms);
      communicator.onRepeated();
      if (attempt === Attempt.Breathless) return afterBreath(resultOf(plan, output));
      return plan.receives ? Promise.resolve(resultOf(plan, output)) : RESOLVED;
    }
    return undefined;
  }

  /** The same call, which leaves its plan here if it begins at once, while its arguments are as they were. */
  recording<T>(data: unknown, op: unknown, terms: AnyOptions | undefined, call: CollectiveCall<T>): CollectiveCall<T> {
    const { mayRepeat, sequencer } = this.communicator;
    if (!call.eager || !mayRepeat || !sequencer.hosts.single || terms?.counts !== undefined) return call;
    const { program } = call;
    const keep = (schedule: Schedule): void => this.keep(data, op, terms ?? {}, call, schedule);
    function* recorded(): typeof program {
      const first = program.next();
      if (first.value instanceof Schedule && first.value.count <= MOST_STEPS) keep(first.value);
      return yield* carryOn(program, first);
    }
    return { ...call, program: recorded() };
  }

  private keep(data: unknown, op: unknown, terms: AnyOptions, call: CollectiveCall<unknown>, schedule: Schedule): void {
    const { into, root, algorithm, exclusive } = terms;
    const { signature } = call;
    const recipe = call.recipe?.(schedule);
    const views = recipe?.dealt ? (data as unknown[]) : [recipe?.scalar ?? data];
    if (!recipe || (recipe.inputs > 0 && !views.every(ArrayBuffer.isView))) return;
    // The addon checks `into` only as a buffer of the schedule, and refuses one that overlaps the data.
    const inPlace = into !== undefined && into === data;
    const [inputs, [output]] = [schedule.buffers.slice(0, recipe.inputs), schedule.buffers.slice(recipe.inputs)];
    if (into !== undefined && !inPlace && (!output || inputs.some((input) => overlap(input, output)))) return;
    const board = this.communicator.board as Board;
    const sample = recipe.typed ? views[0] : undefined;
    const same = inPlace || recipe.scalar !== undefined;
    this.plans[this.added++ % MOST_PLANS] = {
      inputs: recipe.inputs,
      dealt: recipe.dealt,
      typed: recipe.typed,
      receives: recipe.receives,
      scalar: recipe.scalar,
      maker: into === undefined ? recipe.maker : undefined,
      restart: recipe.restart,
      handle: addon().makePlan(board.prepare(signature, schedule), recipe.inputs, same, sample),
      signature,
      op,
      root,
      algorithm,
      exclusive,
      hasTerms: (into ?? root ?? algorithm ?? exclusive) !== undefined,
      hasInto: into !== undefined,
      inPlace,
      kind: typeof data,
      size: sizeOf(data),
      intoSize: sizeOf(into),
      attendedAt: board.attendedAt(schedule),
    };
  }

  /** Whether the options need no error, whatever the plan. */
  private isPlain(terms: AnyOptions): boolean {
    if (typeof terms !== 'object' || terms === null || ArrayBuffer.isView(terms)) return false;
    for (const key in terms) if (!this.known.includes(key)) return false;
    return (terms.timeout === undefined && terms.signal === undefined) || hasGoodLimits(terms);
  }

  /** For a run that has not ended, and that the engine has or must be given. */
  private leave(
    plan: Plan,
    attempt: number,
    input: unknown,
    output: unknown,
    terms: AnyOptions | undefined,
  ): Promise<unknown> {
    const { communicator } = this;
    const parts = (plan.inputs === 0 ? [] : [input].flat()) as ArrayBufferView[];
    const views = [...parts, ...(output === undefined ? [] : [output].flat())] as ArrayBufferView[];
    const lengths = views.map(({ byteLength }) => byteLength);
    const intact = (): boolean => views.every(({ byteLength }, index) => byteLength >= lengths[index]);
    const program = conclude(plan, parts, output);
    program.next();
    (communicator.board as Board).leave(attempt === Attempt.Left ? 0 : attempt, communicator.sequencer.started, false);
    return runWithDeadline(
      communicator,
      { signature: plan.signature, program, eager: true, begun: true, intact },
      terms,
    );
  }
}

function hasSameTerms(plan: Plan, data: unknown, { into, root, algorithm, exclusive, counts }: AnyOptions): boolean {
  if (plan.root !== root || plan.algorithm !== algorithm || plan.exclusive !== exclusive || counts !== undefined)
    return false;
  if (!plan.hasInto) return into === undefined;
  return ArrayBuffer.isView(into) && (into as Uint8Array).length === plan.intoSize && plan.inPlace === (into === data);
}

/** For an array of parts, it is a hash. */
function sizeOf(data: unknown): number | undefined {
  return Array.isArray(data) ? hashOfLengths(data) : (data as Uint8Array | undefined)?.length;
}

function hashOfLengths(parts: readonly (Uint8Array | undefined)[]): number {
  let hash = 0;
  for (let i = 0; i < parts.length; i++) hash = (Math.imul(hash, 31) + (parts[i]?.length ?? 0)) | 0;
  return hash;
}

function hasGoodLimits(limits: CollectiveOptions): boolean {
  try {
    checkDeadline(limits);
    return !limits.signal?.aborted;
  } catch {
    return false;
  }
}

function store(scalar: NumericArray, value: unknown): boolean {
  scalar[0] = value as number;
  return typeof value === 'number' || scalar[0] === value;
}

function afterBreath(result: unknown): Promise<unknown> {
  return takeBreath().then(() => result);
}
