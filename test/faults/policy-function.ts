import type { AutoScalingScaleInEvent, AutoScalingScaleInResult } from 'aws-lambda';
import { messageOf } from '../../lib/core/errors.ts';
import type { Cause } from '../../lib/core/names.ts';
import { MINUTE, SECOND } from '../../lib/core/timing.ts';
import type { Store } from '../../lib/fence/ports.ts';
import { answerEvent, DEADLINE_MS } from '../../lib/policy/call.ts';
import { BY_CAUSE } from '../../lib/policy/causes.ts';
import type { PolicySettings } from '../../lib/policy/settings.ts';
import { AWS_TIMINGS } from '../../lib/sim/auto-scaling.ts';
import { wired } from '../../lib/sim/wire.ts';
import { DENIED } from './network.ts';
import { Process } from './process.ts';
import type { Answer } from './termination-checker.ts';
import type { TrialServices } from './trial-services.ts';

interface Heard {
  readonly answer: Answer;
  readonly late: boolean;
}

/** The shipped policy in a Lambda function, and what Auto Scaling does with its answers. */
export class PolicyFunction {
  readonly #services: TrialServices;
  readonly #settings: PolicySettings;
  #underWay = 0;
  #heard: Heard | undefined;

  constructor(services: TrialServices, settings: PolicySettings) {
    this.#settings = settings;
    this.#services = services;
  }

  async invoke(event: AutoScalingScaleInEvent): Promise<AutoScalingScaleInResult> {
    const { world, terminationChecker } = this.#services;
    const { dice } = world;
    const fault = world.draw('invocation');
    const skewMs = fault === 'lambda-clock-skew' ? Math.round(dice.pick([-1, 1]) * dice.scale(SECOND, 5 * MINUTE)) : 0;
    const process = new Process(world, 'policy', { skewMs });
    const calledAt = world.now;
    const calledAtByItsClock = process.clock.now();
    world.count('policy-call');
    if (this.#underWay++ > 0) world.count('overlapping-call');
    // Auto Scaling gives up on these after 2 s and calls again, and they run on.
    if (fault === 'cold-start') process.pause(dice.scale(300, 5 * SECOND));
    if (fault === 'lambda-pause') world.clock.after(dice.between(1, 40), () => process.pause(dice.scale(500, 10_000)));
    await new Promise<void>((resolve) => process.tell(resolve));

    const ids = await this.#ask(event, process).finally(() => this.#underWay--);
    const answer = { ids, cause: event.Cause, calledAt, calledAtByItsClock };
    terminationChecker.answered(answer);
    const fate = ids.length > 0 ? world.draw('answer') : undefined;
    // Auto Scaling ignores an answer that comes after its deadline, so that must not replace the answer that it acts
    // on.
    if (world.now - calledAt < AWS_TIMINGS.deadlineMs) this.#heard = { answer, late: fate === 'answer-late' };
    return { InstanceIDs: fate === 'answer-ignored' ? [] : ids };
  }

  /** The time from the answer that Auto Scaling has just heard to its terminations. */
  actMs(cause: Cause): number {
    const { world, terminationChecker } = this.#services;
    const { answer, late } = this.#heard as Heard;
    const delayMs = late ? Math.ceil(world.dice.scale(5 * SECOND, 1.3 * BY_CAUSE[cause].leaseMs)) : AWS_TIMINGS.actMs;
    world.clock.after(delayMs, () => terminationChecker.actedOn(answer));
    return delayMs;
  }

  async #ask(event: AutoScalingScaleInEvent, process: Process): Promise<string[]> {
    const { world, network, table } = this.#services;
    const wire = network.wire(process, 'DynamoDB');
    let denied = false;
    const store: Store = wired(table, (...call) =>
      wire(...call).catch((error: unknown) => {
        denied ||= error === DENIED;
        throw error;
      }),
    );
    const dueAt = world.now + DEADLINE_MS;
    try {
      const runtime = { clock: process.clock, random: world.random };
      const setUp = () => ({ settings: this.#settings, store });
      const { response, chosen, kept, fault } = await answerEvent(event, runtime, setUp);
      world.note?.(`policy ${JSON.stringify([event.Cause, event.CapacityToTerminate, [...chosen], [...kept], fault])}`);
      const paused = process.pauses.some(({ to }) => to > dueAt - DEADLINE_MS);
      if (world.now > dueAt && !paused) world.violate('answer-overdue', `It came ${world.now - dueAt} ms late.`);
      if (denied && !fault) world.violate('fault-unreported', 'DynamoDB refused a call.');
      if (fault?.reason === 'internal-error' || fault?.reason === 'malformed-event') throw new Error(fault.detail);
      return response.InstanceIDs;
    } catch (error) {
      world.violate('policy-threw', messageOf(error));
      return [];
    }
  }
}
