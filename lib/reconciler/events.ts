// The events that start the reconciler: its schedule, the scaler's ticks, or lifecycle notices by way of EventBridge, SQS or SNS.
import * as v from 'valibot';

export interface TerminationNotice {
  readonly group: string;
  readonly hookName: string;
  readonly instanceId: string;
  /** The instance is on its way into or out of the warm pool. */
  readonly warm: boolean;
}

export type Trigger =
  | { readonly kind: 'schedule' }
  | { readonly kind: 'tick' }
  /** `ignored` counts test notices, launch notices and whatever else shares the topic or queue. */
  | { readonly kind: 'notices'; readonly notices: readonly TerminationNotice[]; readonly ignored: number };

/** The body of a tick. It says nothing more, so a tick that is late or repeated does no harm. */
export const TICK = { idlefence: 'tick' } as const;

const notice = v.object({
  LifecycleTransition: v.literal('autoscaling:EC2_INSTANCE_TERMINATING'),
  AutoScalingGroupName: v.string(),
  LifecycleHookName: v.string(),
  EC2InstanceId: v.pipe(v.string(), v.regex(/^i-[\w-]{1,62}$/)),
  Destination: v.optional(v.string()),
});

const json = v.pipe(v.string(), v.parseJson());
const field = (name: string, inner: v.GenericSchema): v.GenericSchema =>
  v.pipe(
    v.object({ [name]: inner }),
    v.transform((outer) => outer[name]),
  );
/** What EventBridge, SQS, SNS and SNS by way of SQS put around a message. */
const envelope = v.union([
  field('detail', v.looseObject({})),
  field('body', json),
  field('Sns', v.looseObject({})),
  field('Message', json),
]);
/** The deepest nesting is an EventBridge event, in an SNS message, in an SQS message. */
const MOST_ENVELOPES = 3;

const schedule = v.union([v.object({ 'detail-type': v.literal('Scheduled Event') }), v.strictObject({})]);
const tick = field('body', v.pipe(json, v.object({ idlefence: v.literal(TICK.idlefence) })));
const batch = v.object({ Records: v.array(v.unknown()) });

function noticeIn(message: unknown, envelopes = 0): TerminationNotice[] {
  if (v.is(notice, message)) {
    const { AutoScalingGroupName: group, LifecycleHookName: hookName, EC2InstanceId: instanceId } = message;
    return [{ group, hookName, instanceId, warm: message.Destination === 'WarmPool' }];
  }
  const inner = v.safeParse(envelope, message);
  return inner.success && envelopes < MOST_ENVELOPES ? noticeIn(inner.output, envelopes + 1) : [];
}

/** An empty event asks for a whole pass, as the schedule does. */
export function parseTrigger(event: unknown): Trigger {
  if (v.safeParse(schedule, event).success) return { kind: 'schedule' };
  const messages = v.is(batch, event) ? event.Records : [event];
  if (messages.length > 0 && messages.every((message) => v.safeParse(tick, message).success)) return { kind: 'tick' };
  const notices = messages.flatMap((message) => noticeIn(message));
  return { kind: 'notices', notices, ignored: messages.length - notices.length };
}
