// Turns Auto Scaling's event into a request.
import * as v from 'valibot';
import { type Account, CAUSES, type Cause, type Market, toMarket } from '../core/names.ts';

/** A zone and a purchase option: the unit in which Auto Scaling counts. */
export interface Place {
  readonly zone: string;
  readonly market: Market;
}

/** The capacity that Auto Scaling wants terminated in one place. */
export interface Quota extends Place {
  readonly wanted: number;
}

export interface Request {
  readonly account: Account;
  readonly group: string;
  readonly cause: Cause;
  /** There is one quota for each place of which something is wanted. */
  readonly quotas: readonly Quota[];
  /** The instances that Auto Scaling suggests, by id. Those of one place share one `Place` object. */
  readonly suggested: ReadonlyMap<string, Place>;
  /** The places of the suggested instances. */
  readonly places: readonly Place[];
  readonly hasMoreInstances: boolean;
  /** The reconciler is asking, in order to lift protection. Its claims never lapse, and its cordons have their own cause. */
  readonly liftsProtection?: boolean;
}

export type ParsedEvent =
  | { readonly kind: 'request'; readonly request: Request }
  | { readonly kind: 'malformed'; readonly problem: string; readonly group?: string };

const GROUP_ARN = /^arn:([\w-]{1,32}):autoscaling:([\w-]{1,32}):([^:]{0,64}):autoScalingGroup:/;

const name = v.pipe(v.string(), v.nonEmpty(), v.maxLength(255));
const named = v.object({ AutoScalingGroupName: name });
const placed = { AvailabilityZone: name, InstanceMarketOption: v.string() };
const INSTANCE_ID = /^[\w-]{1,64}$/;
const instance = v.object({ ...placed, InstanceId: v.pipe(v.string(), v.regex(INSTANCE_ID)) });
type Suggestion = v.InferOutput<typeof instance>;
type Issues = readonly [v.BaseIssue<unknown>, ...unknown[]];
const schema = v.object({
  ...named.entries,
  AutoScalingGroupARN: v.pipe(v.string(), v.regex(GROUP_ARN, 'Expected the ARN of an Auto Scaling group')),
  Cause: v.picklist(CAUSES),
  CapacityToTerminate: v.array(v.object({ ...placed, Capacity: v.pipe(v.number(), v.safeInteger(), v.minValue(0)) })),
  // `readSuggested` checks the entries. A schema for all 30,000 would take as long as the rest of the call.
  Instances: v.custom<readonly (Partial<Suggestion> | null)[]>(Array.isArray, 'Expected a list'),
  HasMoreInstances: v.nullish(v.boolean(), false),
});

export const samePlace = (a: Place, b: Place): boolean => a.zone === b.zone && a.market === b.market;

/** Whether Auto Scaling has suggested every instance of this place that it would take. */
export const isFullyListed = ({ hasMoreInstances, places }: Request, place: Place): boolean =>
  !hasMoreInstances && places.some((listed) => samePlace(listed, place));

/**
 * Checks the suggested instances, and returns them or the first that is wrong. To save time, the schema sees only the
 * first instance with each zone and purchase option, and any other whose id looks wrong.
 */
function readSuggested(
  entries: readonly (Partial<Suggestion> | null)[],
  sharedPlace: (entry: Suggestion) => Place,
): Map<string, Place> | { readonly index: number; readonly issues: Issues } {
  const suggested = new Map<string, Place>();
  const checkedByZone = new Map<unknown, Map<unknown, Place>>();
  for (let index = 0; index < entries.length; index++) {
    const entry = entries[index];
    const id = entry?.InstanceId;
    const checked = checkedByZone.get(entry?.AvailabilityZone)?.get(entry?.InstanceMarketOption);
    if (checked && typeof id === 'string' && INSTANCE_ID.test(id)) {
      suggested.set(id, checked);
      continue;
    }
    const { success, output, issues } = v.safeParse(instance, entry);
    if (!success) return { index, issues };
    const place = sharedPlace(output);
    const inZone = checkedByZone.get(output.AvailabilityZone) ?? new Map<unknown, Place>();
    checkedByZone.set(output.AvailabilityZone, inZone.set(output.InstanceMarketOption, place));
    suggested.set(output.InstanceId, place);
  }
  return suggested;
}

/**
 * @param ownAccountId stands in for a placeholder such as the `<account-id>` in AWS's sample event.
 * A group can only call a function in its own account.
 */
export function parseRequest(input: unknown, ownAccountId?: string): ParsedEvent {
  function malformed([issue]: Issues, within?: string): ParsedEvent {
    const field = [within, v.getDotPath(issue)].filter(Boolean).join('.') || 'The event';
    const problem = `${field}: ${issue.input === undefined ? 'missing' : issue.message}`;
    return { kind: 'malformed', problem, group: v.is(named, input) ? input.AutoScalingGroupName : undefined };
  }
  const result = v.safeParse(schema, input, { abortEarly: true });
  if (!result.success) return malformed(result.issues);
  const event = result.output;
  const [, partition = '', region = '', accountId = ''] = GROUP_ARN.exec(event.AutoScalingGroupARN) ?? [];

  const known: Record<Market, Map<string, Place>> = { 'on-demand': new Map(), spot: new Map() };
  function sharedPlace(entry: { AvailabilityZone: string; InstanceMarketOption: string }): Place {
    const zone = entry.AvailabilityZone;
    const market = toMarket(entry.InstanceMarketOption);
    if (!known[market].has(zone)) known[market].set(zone, { zone, market });
    return known[market].get(zone) as Place;
  }

  const suggested = readSuggested(event.Instances, sharedPlace);
  if (!(suggested instanceof Map)) return malformed(suggested.issues, `Instances.${suggested.index}`);
  const places = Object.values(known).flatMap((byZone) => [...byZone.values()]);

  const wanted = new Map<Place, number>();
  for (const entry of event.CapacityToTerminate) {
    const place = sharedPlace(entry);
    if (entry.Capacity > 0) wanted.set(place, (wanted.get(place) ?? 0) + entry.Capacity);
  }

  return {
    kind: 'request',
    request: {
      account: { partition, region, accountId: /^\d{12}$/.test(accountId) ? accountId : (ownAccountId ?? accountId) },
      group: event.AutoScalingGroupName,
      cause: event.Cause,
      quotas: [...wanted].map(([place, count]) => ({ ...place, wanted: count })),
      suggested,
      places,
      hasMoreInstances: event.HasMoreInstances,
    },
  };
}

export function totalWanted(quotas: readonly Quota[]): number {
  return quotas.reduce((sum, quota) => sum + quota.wanted, 0);
}
