// Computes the capacity units that DynamoDB would bill.
export type Item = Record<string, unknown>;

/**
 * Sizes an item as DynamoDB does: names and strings by their bytes, numbers at two digits a byte, and 3 bytes for a
 * list or map.
 */
export function itemBytes(item: Item): number {
  function valueBytes({ S, N, M, L }: { S?: string; N?: string; M?: Item; L?: Item[] }): number {
    if (S !== undefined) return Buffer.byteLength(S);
    if (N !== undefined) return Math.ceil(N.length / 2) + 1;
    if (M) return 3 + Object.keys(M).length + itemBytes(M);
    return L ? L.reduce((sum, value) => sum + 1 + valueBytes(value), 3) : 1;
  }
  return Object.entries(item).reduce((sum, [name, value]) => sum + name.length + valueBytes(value as Item), 0);
}

/**
 * Returns a function that gives the write units of each put: the record's kilobytes, plus a delete and a put in the
 * index if its entry moves.
 */
export function writeMeter(): (item: Item) => number {
  const listings = new Map<string, string>();
  return (item) => {
    const [key, listing] = [item.arn, [item.lane, item.position]].map((part) => JSON.stringify(part)) as [
      string,
      string,
    ];
    const before = listings.get(key);
    listings.set(key, listing);
    return Math.ceil(itemBytes(item) / 1024) + (before === listing ? 0 : before ? 2 : 1);
  };
}
