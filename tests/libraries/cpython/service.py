"""A small service, with the imports that one might have."""

import asyncio, csv, dataclasses, decimal, email, email.policy, hashlib, json, logging, random, re
import statistics, urllib.parse, xml.etree.ElementTree, zlib

served = 0


def serve(number):
    global served
    served += 1
    order = json.dumps({"prices": [f"{number + n}.{n:02}" for n in range(50)]})
    message = email.message_from_string(f"Subject: order {number}\n\n{order}", policy=email.policy.default)
    prices = [decimal.Decimal(price) for price in json.loads(message.get_content())["prices"]]
    return json.dumps({
        "order": re.search(r"\d+", message["Subject"]).group(),
        "mean": str(statistics.mean(prices)),
        "digest": hashlib.sha256(zlib.compress(order.encode())).hexdigest(),
    })
